#include "core/device/check/attention_slack.h"

#include <algorithm>
#include <cmath>

#include "core/device/check/bf16.h"
#include "core/device/geometry.h"
#include "core/ir/ops/fused/attention.h"

namespace redco {
namespace {

// The terms of one sum, each of which is off by up to 2^-8 of itself.
struct Terms {
  double sum = 0;
  double magnitudes = 0;
  double squares = 0;

  void add(double term) {
    sum += term;
    magnitudes += std::abs(term);
    squares += term * term;
  }

  // A part's own sum is rounded too.
  void add_part(const Terms& part) {
    add(part.sum);
    magnitudes += part.magnitudes;
    squares += part.squares;
  }

  // The first is the worst case. Independent, uniform errors pass the second with a chance below 2 exp(-24).
  double slack() const { return 0x1p-8 * std::min(magnitudes, 4 * std::sqrt(squares)); }
};

struct Score {
  int64_t key;
  double probability;
  double dropout_factor;
};

// Probabilities and their gradients enter the products in bf16.
class AttentionTerms {
 public:
  explicit AttentionTerms(const KernelCall& call) : g_(attention_geometry(call)) {
    const bool backward = call.op.is<AttentionGrad>();
    for (size_t output = 0; output < (backward ? 3 : 1); ++output)
      outputs_.emplace_back(call.outputs[output].element_count());
    for (int64_t batch = 0; batch < g_.batch; ++batch) {
      for (int64_t head = 0; head < g_.kv * g_.group; ++head) {
        if (backward) {
          add_backward(batch, head);
        } else {
          add_forward(batch, head);
        }
      }
    }
  }

  const std::vector<std::vector<Terms>>& outputs() const { return outputs_; }

 private:
  int64_t query_offset(int64_t batch, int64_t head, int64_t query) const {
    return ((batch * g_.queries + query) * g_.kv * g_.group + head) * g_.head_dim;
  }
  int64_t key_offset(int64_t batch, int64_t head, int64_t key) const {
    return ((batch * g_.keys + key) * g_.kv + head / g_.group) * g_.head_dim;
  }
  double dot(const std::byte* a, int64_t a_offset, const std::byte* b, int64_t b_offset) const {
    double total = 0;
    for (int64_t i = 0; i < g_.head_dim; ++i) total += bf16_at(a, a_offset + i) * bf16_at(b, b_offset + i);
    return total;
  }

  std::vector<Score> scores_of(int64_t batch, int64_t head, int64_t query) const {
    const Attention& op = g_.op;
    const int64_t row = (batch * g_.kv * g_.group + head) * g_.queries + query;
    const uint64_t random_key = op.dropout > 0 ? score_key(g_, row) : 0;
    const int32_t segment = op.segmented ? g_.query_segments[batch * g_.queries + query] : 1;
    const KeyRange visible = visible_keys(op.mask, query, g_.keys);
    std::vector<Score> scores;
    double total = op.has_sinks ? std::exp(g_.sinks[head]) : 0;
    for (int64_t key = visible.begin; key < visible.end; ++key) {
      if (op.segmented && (segment == 0 || g_.key_segments[batch * g_.keys + key] != segment)) continue;
      const double product = dot(g_.q, query_offset(batch, head, query), g_.k, key_offset(batch, head, key));
      const double bias = op.biased ? bf16_at(g_.bias, (head * g_.queries + query) * g_.keys + key) : 0;
      const bool kept = random_bits(random_key, key) >= drop_threshold(op.dropout);
      scores.push_back({key, std::exp(capped_score(static_cast<float>(op.scale * product), op.soft_cap) + bias),
                        kept ? 1 / (1.0 - op.dropout) : 0});
      total += scores.back().probability;
    }
    for (Score& score : scores) score.probability /= total;
    return scores;
  }

  void add_forward(int64_t batch, int64_t head) {
    for (int64_t query = 0; query < g_.queries; ++query) {
      const int64_t target = query_offset(batch, head, query);
      for (const auto& [key, probability, factor] : scores_of(batch, head, query)) {
        const int64_t source = key_offset(batch, head, key);
        for (int64_t i = 0; i < g_.head_dim; ++i)
          outputs_[0][target + i].add(probability * factor * bf16_at(g_.v, source + i));
      }
    }
  }

  void add_backward(int64_t batch, int64_t head) {
    std::vector<Terms> dk(g_.keys * g_.head_dim);
    std::vector<Terms> dv(dk.size());
    for (int64_t query = 0; query < g_.queries; ++query) {
      const int64_t of_query = query_offset(batch, head, query);
      const double mean = dot(g_.doutput, of_query, g_.output, of_query);
      for (const auto& [key, probability, factor] : scores_of(batch, head, query)) {
        const int64_t of_key = key_offset(batch, head, key);
        const double dscore = g_.op.scale * probability * (factor * dot(g_.doutput, of_query, g_.v, of_key) - mean);
        for (int64_t i = 0; i < g_.head_dim; ++i) {
          outputs_[0][of_query + i].add(dscore * bf16_at(g_.k, of_key + i));
          dk[key * g_.head_dim + i].add(dscore * bf16_at(g_.q, of_query + i));
          dv[key * g_.head_dim + i].add(probability * factor * bf16_at(g_.doutput, of_query + i));
        }
      }
    }
    // cuDNN writes each head's part in bf16, and then adds those of a group.
    const auto join = [&](Terms& whole, const Terms& part) {
      if (g_.group > 1) return whole.add_part(part);
      whole = part;
    };
    for (int64_t index = 0; index < std::ssize(dk); ++index) {
      const int64_t target = key_offset(batch, head, index / g_.head_dim) + index % g_.head_dim;
      join(outputs_[1][target], dk[index]);
      join(outputs_[2][target], dv[index]);
    }
  }

  AttentionGeometry g_;
  std::vector<std::vector<Terms>> outputs_;
};

}  // namespace

std::vector<std::vector<double>> attention_slack(const KernelCall& call) {
  const AttentionTerms terms(call);
  std::vector<std::vector<double>> slack;
  for (const std::vector<Terms>& output : terms.outputs()) {
    std::vector<double>& each = slack.emplace_back(output.size());
    std::ranges::transform(output, each.begin(), &Terms::slack);
  }
  return slack;
}

}  // namespace redco
