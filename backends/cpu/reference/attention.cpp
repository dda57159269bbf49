// The reference attention, one query at a time.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"
#include "core/device/geometry.h"

namespace redco::reference {
namespace {

// One query of one head, and one key that it sees.
struct Score {
  int64_t key_offset;   // into k and v
  int64_t bias_offset;  // into the bias
  double value;
  double dropout_factor;
  double slope = 1;  // of the cap
};

Score with_cap(Score score, double cap) {
  if (cap == 0) return score;
  score.value = cap * std::tanh(score.value / cap);
  score.slope = 1 - std::pow(score.value / cap, 2);
  return score;
}

double log_sum_exp_of(std::vector<Score> scores, const float* sinks, int64_t head) {
  if (sinks != nullptr) scores.push_back({.value = sinks[head]});
  const double highest = std::ranges::max(scores, {}, &Score::value).value;
  double total = 0;
  for (const Score& score : scores) total += std::exp(score.value - highest);
  return highest + std::log(total);
}

// Calls visit(row of log_sum_exp, offset into q, scores) for each query of each head that sees a key or a sink.
template <typename Visit>
void for_each_query(const KernelCall& call, const Numbers& q, const Numbers& k, Visit visit) {
  const AttentionGeometry g = attention_geometry(call);
  const Numbers bias = g.op.biased ? read(call.inputs[g.op.bias_position()]) : Numbers();
  const int64_t heads = g.kv * g.group;
  for (int64_t row = 0; row < g.batch * heads * g.queries; ++row) {
    const int64_t batch = row / g.queries / heads;
    const int64_t head = row / g.queries % heads;
    const int64_t query = row % g.queries;
    const int64_t query_offset = ((batch * g.queries + query) * heads + head) * g.head_dim;
    const int32_t segment = g.op.segmented ? g.query_segments[batch * g.queries + query] : 1;
    const uint64_t random_key = g.op.dropout > 0 ? score_key(g, row) : 0;
    const KeyRange visible = visible_keys(g.op.mask, query, g.keys);

    std::vector<Score> scores;
    for (int64_t key = visible.begin; key < visible.end; ++key) {
      if (g.op.segmented && (segment == 0 || g.key_segments[batch * g.keys + key] != segment)) continue;
      const int64_t key_offset = ((batch * g.keys + key) * g.kv + head / g.group) * g.head_dim;
      const int64_t bias_offset = (head * g.queries + query) * g.keys + key;
      const double* features = &q[query_offset];
      const double product = std::inner_product(features, features + g.head_dim, &k[key_offset], 0.0);
      const bool kept = random_bits(random_key, key) >= drop_threshold(g.op.dropout);
      scores.push_back(with_cap({key_offset, bias_offset, g.op.scale * product + (g.op.biased ? bias[bias_offset] : 0),
                                 kept ? 1 / (1.0 - g.op.dropout) : 0},
                                g.op.soft_cap));
    }
    if (!scores.empty() || g.op.has_sinks) visit(row, query_offset, scores);
  }
}

}  // namespace

void run(const Attention& /*op*/, const KernelCall& call) {
  const Numbers q = read(call.inputs[0]);
  const Numbers k = read(call.inputs[1]);
  const Numbers v = read(call.inputs[2]);
  const int64_t head_dim = call.inputs[0].extents.back().size;
  const AttentionGeometry g = attention_geometry(call);
  Numbers output(q.size());
  Numbers log_sum_exp(q.size() / head_dim);
  for_each_query(call, q, k, [&](int64_t row, int64_t query_offset, const std::vector<Score>& scores) {
    log_sum_exp[row] = log_sum_exp_of(scores, g.sinks, row / g.queries % (g.kv * g.group));
    for (const Score& score : scores) {
      const double weight = std::exp(score.value - log_sum_exp[row]) * score.dropout_factor;
      for (int64_t i = 0; i < head_dim; ++i) output[query_offset + i] += weight * v[score.key_offset + i];
    }
  });
  write(call.outputs[0], output);
  write(call.outputs[1], log_sum_exp);
}

void run(const AttentionGrad& op, const KernelCall& call) {
  const Numbers q = read(call.inputs[0]);
  const Numbers k = read(call.inputs[1]);
  const Numbers v = read(call.inputs[2]);
  const Numbers output = read(call.inputs[op.attention.input_count()]);
  const Numbers log_sum_exp = read(call.inputs[op.attention.input_count() + 1]);
  const Numbers doutput = read(call.inputs[op.attention.input_count() + 2]);
  const int64_t head_dim = call.inputs[0].extents.back().size;
  const bool wants_dbias = call.outputs.size() == 4;
  Numbers dq(q.size());
  Numbers dk(k.size());
  Numbers dv(v.size());
  Numbers dbias(wants_dbias ? call.outputs[3].element_count() : 0);
  for_each_query(call, q, k, [&](int64_t row, int64_t query_offset, const std::vector<Score>& scores) {
    const double* dy = &doutput[query_offset];
    const double mean_dprobability = std::inner_product(dy, dy + head_dim, &output[query_offset], 0.0);
    for (const Score& score : scores) {
      const double probability = std::exp(score.value - log_sum_exp[row]);
      const double dweight = std::inner_product(dy, dy + head_dim, &v[score.key_offset], 0.0);
      const double dscore = score.slope * probability * (dweight * score.dropout_factor - mean_dprobability);
      if (wants_dbias) dbias[score.bias_offset] += dscore;
      for (int64_t i = 0; i < head_dim; ++i) {
        dq[query_offset + i] += dscore * op.attention.scale * k[score.key_offset + i];
        dk[score.key_offset + i] += dscore * op.attention.scale * q[query_offset + i];
        dv[score.key_offset + i] += probability * score.dropout_factor * dy[i];
      }
    }
  });
  write(call.outputs[0], dq);
  write(call.outputs[1], dk);
  write(call.outputs[2], dv);
  if (wants_dbias) write(call.outputs[3], dbias);
}

void run(const CachedAttention& op, const KernelCall& call) {
  const CachedAttentionGeometry g = cached_attention_geometry(call);
  const int64_t heads = g.kv * g.group;
  const Numbers q = read(call.inputs[0]);
  const Numbers keys = read(call.inputs[1]);
  const Numbers values = read(call.inputs[2]);
  const Numbers bias = g.bias != nullptr ? read(call.inputs[4]) : Numbers(g.places * heads);
  Numbers output(q.size());
  for (int64_t row = 0; row < g.batch * g.queries * heads; ++row) {
    const int64_t batch = row / heads / g.queries;
    const int64_t head = row % heads;
    const int32_t* seen = g.seen + row / heads * g.places;
    const int64_t listed = std::find_if(seen, seen + g.places, [](int32_t slot) { return slot < 0; }) - seen;
    const double* features = &q[row * g.head_dim];

    std::vector<Score> scores;
    for (int64_t distance = 0; distance < listed && (op.window <= 0 || distance < op.window); ++distance) {
      const int64_t offset = ((batch * g.slots + seen[listed - 1 - distance]) * g.kv + head / g.group) * g.head_dim;
      const double product = std::inner_product(features, features + g.head_dim, &keys.at(offset), 0.0);
      scores.push_back(with_cap({.key_offset = offset, .value = op.scale * product}, op.soft_cap));
      scores.back().value += bias[distance * heads + head];
    }
    if (scores.empty()) continue;
    const double log_total = log_sum_exp_of(scores, g.sinks, head);
    for (const Score& score : scores) {
      const double weight = std::exp(score.value - log_total);
      for (int64_t i = 0; i < g.head_dim; ++i) output[row * g.head_dim + i] += weight * values[score.key_offset + i];
    }
  }
  write(call.outputs[0], output);
}

}  // namespace redco::reference
