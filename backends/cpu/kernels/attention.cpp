// Attention in tiles, with the softmax kept up to date from tile to tile (Dao and others, 2022).
//
// A tile of scores has a row for each key, and the queries lie along the vectors' lanes. So a query's maximum and sum
// need no work across lanes, and only the queries are transposed, once for all their keys.
#include <cfloat>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/blocks.h"
#include "backends/cpu/kernels/nonlinearity.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

// Up to kTileQueries queries of one head, and what each may see. Lanes past the last query see nothing.
struct Queries {
  int64_t batch, head;
  Bounds range;
  int64_t lanes;  // their number, rounded up to whole vectors
  int64_t first_statistic;
  Bounds keys;  // those that any of them sees
  HWY_ALIGN int32_t begin[kTileQueries], end[kTileQueries];
  HWY_ALIGN uint32_t key_low[kTileQueries], key_high[kTileQueries];
};

Bounds keys_of_segment(const int32_t* segments, int64_t count, int32_t segment) {
  if (segment == 0) return {0, 0};
  return {first_in_segment(segments, count, segment), first_in_segment(segments, count, segment + 1)};
}

Queries queries_of(const AttentionGeometry& g, int64_t batch, int64_t head, int64_t tile) {
  Queries queries{.batch = batch,
                  .head = head,
                  .range = {tile * kTileQueries, std::min((tile + 1) * kTileQueries, g.queries)},
                  .first_statistic = (batch * g.kv * g.group + head) * g.queries + tile * kTileQueries,
                  .keys = {g.keys, 0}};
  queries.lanes = round_up(queries.range.size(), kLanes);
  Bounds allowed{0, g.keys};
  for (int64_t i = 0; i < queries.range.size(); ++i) {
    const int64_t query = queries.range.begin + i;
    if (g.op.segmented) {
      const int32_t* segment = g.query_segments + batch * g.queries + query;
      if (i == 0 || segment[0] != segment[-1])
        allowed = keys_of_segment(g.key_segments + batch * g.keys, g.keys, *segment);
    }
    const KeyRange visible = visible_keys(g.op.mask, query, g.keys);
    const Bounds seen{std::max(visible.begin, allowed.begin), std::min(visible.end, allowed.end)};
    if (seen.size() <= 0) continue;
    queries.begin[i] = static_cast<int32_t>(seen.begin);
    queries.end[i] = static_cast<int32_t>(seen.end);
    queries.keys = {std::min(queries.keys.begin, seen.begin), std::max(queries.keys.end, seen.end)};
  }
  for (int64_t i = 0; g.op.dropout > 0 && i < queries.range.size(); ++i) {
    const uint64_t key = score_key(g, queries.first_statistic + i);
    queries.key_low[i] = static_cast<uint32_t>(key);
    queries.key_high[i] = static_cast<uint32_t>(key >> 32);
  }
  return queries;
}

// The scores between some keys and the lanes that see any of them.
struct Tile {
  Bounds keys, lanes;
};

template <typename Visit>
void for_tiles(const Queries& queries, Visit visit) {
  for (int64_t key = queries.keys.begin; key < queries.keys.end; key += kTileKeys) {
    const Bounds keys{key, std::min(key + kTileKeys, queries.keys.end)};
    const auto is_blind = [&](int64_t lane) {
      const auto sees = And(hn::Load(kInts, queries.begin + lane) < hn::Set(kInts, keys.end),
                            hn::Load(kInts, queries.end + lane) > hn::Set(kInts, keys.begin));
      return AllFalse(kInts, sees);
    };
    Bounds lanes{0, queries.lanes};
    while (lanes.size() > 0 && is_blind(lanes.begin)) lanes.begin += kLanes;
    while (lanes.size() > 0 && is_blind(lanes.end - kLanes)) lanes.end -= kLanes;
    if (lanes.size() > 0) visit(Tile{keys, lanes});
  }
}

// Some keys of one head, in a tensor shaped like k.
Matrix key_rows(const AttentionGeometry& g, const std::byte* tensor, int64_t batch, int64_t kv, Bounds keys) {
  const Matrix all{const_cast<std::byte*>(tensor), g.dtype, g.batch * g.keys, g.kv * g.head_dim, g.kv * g.head_dim};
  return block_of(all, {batch * g.keys + keys.begin, batch * g.keys + keys.end},
                  {kv * g.head_dim, (kv + 1) * g.head_dim});
}

// The mask and the dropout of one vector of queries.
class Column {
 public:
  Column(const Attention& op, const Queries& queries, Bounds keys, int64_t lane)
      : begin_(hn::Load(kInts, queries.begin + lane)),
        end_(hn::Load(kInts, queries.end + lane)),
        key_low_(hn::Load(kWords, queries.key_low + lane)),
        key_high_(hn::Load(kWords, queries.key_high + lane)),
        scale_(splat(op.scale)),
        kept_factor_(splat(1 / (1 - op.dropout))),
        threshold_(drop_threshold(op.dropout)),
        biased_(op.biased),
        sees_all_(AllFalse(kInts, Or(begin_ > hn::Set(kInts, keys.begin), end_ < hn::Set(kInts, keys.end)))) {}

  HWY_INLINE Vector score(int64_t key, const float* product, const float* bias) const {
    const Vector value = MulAdd(hn::Load(kFloats, product), scale_, biased_ ? hn::Load(kFloats, bias) : zeros());
    if (sees_all_) return value;
    const Ints position = hn::Set(kInts, key);
    return IfThenElse(RebindMask(kFloats, AndNot(position < begin_, position < end_)), value, splat(-INFINITY));
  }

  HWY_INLINE Vector dropout_factor(int64_t key) const {
    if (threshold_ == 0) return kept_factor_;
    return unless_dropped(random_bits(key_low_, key_high_, hn::Set(kWords, key)), threshold_, kept_factor_);
  }

 private:
  Ints begin_, end_;
  Words key_low_, key_high_;
  Vector scale_, kept_factor_;
  uint32_t threshold_;
  bool biased_, sees_all_;
};

struct KeyRows {
  const float* data = nullptr;
  int64_t pitch = 0;
};

// One thread's tiles, all f32. Those named `_t` have a row for each feature and a lane for each query.
class Attender {
 public:
  Attender(const AttentionGeometry& g, const AttentionScratch& scratch, std::byte* workspace, int thread)
      : g_(g), width_(scratch.width) {
    float* next = reinterpret_cast<float*>(workspace) + thread * scratch.tile_floats;
    for (float** tile : {&q_t_, &result_t_, &doutput_t_, &q_, &doutput_}) {
      *tile = std::exchange(next, next + kTileQueries * width_);
    }
    for (float** tile : {&k_, &v_}) *tile = std::exchange(next, next + kTileKeys * width_);
    for (float** tile : {&scores_, &dscores_, &bias_}) *tile = std::exchange(next, next + kTileKeys * kTileQueries);
    if (g.dtype == DType::bf16 && kLanes == kMaxLanes && has_fast_bf16_dot()) pairs_ = next;
  }

  void forward(const Queries& queries) {
    prefetch_block(rows_of(g_.q, queries));
    prefetch_keys(queries, queries.keys.begin);
    transpose_block(rows_of(g_.q, queries), by_feature(q_t_, queries));
    prefetch_block(rows_of(g_.output, queries));
    fill(0, elements(result_t_), {0, g_.head_dim * kTileQueries});
    HWY_ALIGN float highest[kTileQueries];
    HWY_ALIGN float total[kTileQueries];
    std::fill_n(highest, kTileQueries, g_.op.has_sinks ? g_.sinks[queries.head] : -FLT_MAX);
    std::fill_n(total, kTileQueries, g_.op.has_sinks ? 1 : 0);
    for_tiles(queries, [&](const Tile& tile) {
      start_tile(queries, tile);
      for (int64_t lane = tile.lanes.begin; lane < tile.lanes.end; lane += kLanes) {
        extend_softmax(queries, tile.keys, lane, highest + lane, total + lane);
      }
      add_to_result(values_, scores_, tile);
    });
    for (int64_t lane = 0; lane < queries.lanes; lane += kLanes) {
      const Vector sum = hn::Load(kFloats, total + lane);
      scale_result(lane, IfThenZeroElse(sum == zeros(), splat(1) / sum));
    }
    transpose_block(by_feature(result_t_, queries), rows_of(g_.output, queries));
    for (int64_t i = 0; i < queries.range.size(); ++i) {
      g_.log_sum_exp[queries.first_statistic + i] = total[i] == 0 ? 0 : highest[i] + std::log(total[i]);
    }
  }

  // Writes these queries' dq, and adds their terms to `dk` and `dv`, which have a padded row for each key.
  void backward(const Queries& queries, float* dk, float* dv) {
    for (const std::byte* tensor : {g_.q, g_.doutput, static_cast<const std::byte*>(g_.output)}) {
      prefetch_block(rows_of(tensor, queries));
    }
    prefetch_keys(queries, queries.keys.begin);
    const Matrix q = by_row(q_, queries.lanes);
    const Matrix doutput = by_row(doutput_, queries.lanes);
    copy_block(rows_of(g_.q, queries), q);
    copy_block(rows_of(g_.doutput, queries), doutput);
    transpose_block(q, by_feature(q_t_, queries));
    transpose_block(doutput, by_feature(doutput_t_, queries));
    HWY_ALIGN float log_sum_exp[kTileQueries] = {};
    HWY_ALIGN float mean_dprobability[kTileQueries];
    std::copy_n(g_.log_sum_exp + queries.first_statistic, queries.range.size(), log_sum_exp);
    dot_output_with_gradient(queries, mean_dprobability);
    prefetch_block(rows_of(g_.dq, queries));

    fill(0, elements(result_t_), {0, g_.head_dim * kTileQueries});
    for_tiles(queries, [&](const Tile& tile) {
      start_tile(queries, tile);
      multiply_features(values_, doutput_t_, dscores_, tile);
      for (int64_t lane = tile.lanes.begin; lane < tile.lanes.end; lane += kLanes) {
        differentiate_softmax(queries, tile.keys, lane, log_sum_exp + lane, mean_dprobability + lane);
      }
      add_to_keys(scores_, doutput_, dv, tile);
      add_to_keys(dscores_, q_, dk, tile);
      add_to_result(keys_, dscores_, tile);
      if (g_.dbias != nullptr) {
        const Matrix target = bias_block(reinterpret_cast<std::byte*>(g_.dbias), DType::f32, queries, tile);
        transpose_block(by_key(bias_, tile), target, true);
      }
    });
    transpose_block(by_feature(result_t_, queries), rows_of(g_.dq, queries));
  }

 private:
  Matrix rows_of(const std::byte* tensor, const Queries& queries) const {
    const int64_t pitch = g_.kv * g_.group * g_.head_dim;
    const Matrix all{const_cast<std::byte*>(tensor), g_.dtype, g_.batch * g_.queries, pitch, pitch};
    const int64_t first = queries.batch * g_.queries;
    return block_of(all, {first + queries.range.begin, first + queries.range.end},
                    {queries.head * g_.head_dim, (queries.head + 1) * g_.head_dim});
  }

  Matrix bias_block(const std::byte* tensor, DType dtype, const Queries& queries, const Tile& tile) const {
    const Matrix all{const_cast<std::byte*>(tensor), dtype, g_.kv * g_.group * g_.queries, g_.keys, g_.keys};
    const int64_t first = queries.head * g_.queries + queries.range.begin;
    return block_of(all, {first + tile.lanes.begin, first + std::min(tile.lanes.end, queries.range.size())}, tile.keys);
  }

  Matrix by_row(float* data, int64_t rows) const { return matrix_of(data, rows, width_, width_); }
  Matrix by_feature(float* data, const Queries& queries) const {
    return matrix_of(data, g_.head_dim, queries.lanes, kTileQueries);
  }
  static Matrix by_key(float* data, const Tile& tile) {
    return matrix_of(data + tile.lanes.begin, tile.keys.size(), tile.lanes.size(), kTileQueries);
  }

  void prefetch_keys(const Queries& queries, int64_t first) const {
    const Bounds keys{first, std::min(first + kTileKeys, queries.keys.end)};
    for (const std::byte* tensor : {g_.k, g_.v}) {
      prefetch_block(key_rows(g_, tensor, queries.batch, queries.head / g_.group, keys));
    }
  }

  // Fetches the tile's keys, values and bias, and leaves q.k in `scores_`.
  void start_tile(const Queries& queries, const Tile& tile) {
    const int64_t kv = queries.head / g_.group;
    keys_ = fetch(key_rows(g_, g_.k, queries.batch, kv, tile.keys), k_);
    values_ = fetch(key_rows(g_, g_.v, queries.batch, kv, tile.keys), v_);
    if (g_.op.biased) transpose_block(bias_block(g_.bias, g_.dtype, queries, tile), by_key(bias_, tile));
    prefetch_keys(queries, tile.keys.end);
    multiply_features(keys_, q_t_, scores_, tile);
    if (g_.op.soft_cap > 0) cap_products(tile);
  }

  // The cap on the scores is this one on the products.
  float product_cap() const { return g_.op.soft_cap / g_.op.scale; }

  void cap_products(const Tile& tile) const {
    const Vector cap = splat(product_cap());
    const Vector inverse = splat(1 / product_cap());
    for (float* row = scores_; row < scores_ + tile.keys.size() * kTileQueries; row += kTileQueries) {
      for (int64_t lane = tile.lanes.begin; lane < tile.lanes.end; lane += kLanes)
        Store(cap * evaluate<Nonlinearity::tanh>(hn::Load(kFloats, row + lane) * inverse).value, kFloats, row + lane);
    }
  }

  void run(const BlockProduct& product) const {
    pairs_ != nullptr ? multiply_in_bf16(product, pairs_) : multiply(product);
  }

  // Rows of f32 are read where they lie, unless they are so far apart that they would evict each other from the cache.
  KeyRows fetch(const Matrix& rows, float* copy) const {
    constexpr int64_t kAliasingFloats = 256;
    if (rows.dtype == DType::f32 && rows.pitch % kAliasingFloats != 0)
      return {reinterpret_cast<const float*>(rows.data), rows.pitch};
    copy_block(rows, by_row(copy, rows.rows));
    return {copy, width_};
  }

  // scores[key, query] = the sum over features of keys[key, feature] * queries_t[feature, query].
  void multiply_features(KeyRows keys, const float* queries_t, float* scores, const Tile& tile) const {
    const int64_t lane = tile.lanes.begin;
    run({tile.keys.size(), tile.lanes.size(), g_.head_dim, keys.data, keys.pitch, 1, queries_t + lane, kTileQueries,
         scores + lane, kTileQueries});
  }

  // result_t[feature, query] += the sum over keys of keys[key, feature] * scores[key, query].
  void add_to_result(KeyRows keys, const float* scores, const Tile& tile) const {
    float* result = result_t_ + tile.lanes.begin;
    run({g_.head_dim, tile.lanes.size(), tile.keys.size(), keys.data, 1, keys.pitch, scores + tile.lanes.begin,
         kTileQueries, result, kTileQueries, result, kTileQueries});
  }

  // sums[key, feature] += the sum over queries of scores[key, query] * queries[query, feature].
  void add_to_keys(const float* scores, const float* queries, float* sums, const Tile& tile) const {
    float* rows = sums + tile.keys.begin * width_;
    run({tile.keys.size(), g_.head_dim, tile.lanes.size(), scores + tile.lanes.begin, kTileQueries, 1,
         queries + tile.lanes.begin * width_, width_, rows, width_, rows, width_});
  }

  HWY_INLINE void scale_result(int64_t lane, Vector factor) const {
    float* const end = result_t_ + g_.head_dim * kTileQueries;
    for (float* at = result_t_ + lane; at < end; at += kTileQueries) Store(hn::Load(kFloats, at) * factor, kFloats, at);
  }

  // Turns products into weights relative to the highest score so far, and rescales what earlier tiles gave.
  void extend_softmax(const Queries& queries, Bounds keys, int64_t lane, float* highest, float* total) const {
    const Column column(g_.op, queries, keys, lane);
    float* const scores = scores_ + lane;
    const float* const bias = bias_ + lane;
    const Vector old_highest = hn::Load(kFloats, highest);
    Vector shift = old_highest;
    for (int64_t key = keys.begin, at = 0; key < keys.end; ++key, at += kTileQueries) {
      const Vector score = column.score(key, scores + at, bias + at);
      shift = Max(shift, score);
      Store(score, kFloats, scores + at);
    }
    const Vector shrink = exp(old_highest - shift);
    Vector sum = hn::Load(kFloats, total) * shrink;
    for (int64_t key = keys.begin, at = 0; key < keys.end; ++key, at += kTileQueries) {
      const Vector weight = exp(hn::Load(kFloats, scores + at) - shift);
      sum += weight;
      Store(weight * column.dropout_factor(key), kFloats, scores + at);
    }
    Store(shift, kFloats, highest);
    Store(sum, kFloats, total);
    if (keys.begin > queries.keys.begin) scale_result(lane, shrink);
  }

  // This equals the mean of the probabilities' gradients, weighted by the probabilities.
  void dot_output_with_gradient(const Queries& queries, float* dots) const {
    transpose_block(rows_of(g_.output, queries), by_feature(result_t_, queries));
    for (int64_t lane = 0; lane < queries.lanes; lane += kLanes) {
      Vector dot = zeros();
      for (int64_t at = lane; at < g_.head_dim * kTileQueries; at += kTileQueries) {
        dot = MulAdd(hn::Load(kFloats, result_t_ + at), hn::Load(kFloats, doutput_t_ + at), dot);
      }
      Store(dot, kFloats, dots + lane);
    }
  }

  // Leaves the weights in `scores_`, the gradient of q.k in `dscores_`, and that of the bias in `bias_`.
  void differentiate_softmax(const Queries& queries, Bounds keys, int64_t lane, const float* log_sum_exp,
                             const float* mean_dprobability) const {
    const Column column(g_.op, queries, keys, lane);
    float* const scores = scores_ + lane;
    float* const dscores = dscores_ + lane;
    float* const bias = bias_ + lane;
    const bool wants_dbias = g_.dbias != nullptr;
    const Vector scale = splat(g_.op.scale);
    const Vector bend = splat(g_.op.soft_cap > 0 ? g_.op.scale / (product_cap() * product_cap()) : 0);
    const Vector shift = hn::Load(kFloats, log_sum_exp);
    const Vector mean = hn::Load(kFloats, mean_dprobability);
    for (int64_t key = keys.begin, at = 0; key < keys.end; ++key, at += kTileQueries) {
      const Vector probability = exp(column.score(key, scores + at, bias + at) - shift);
      const Vector factor = column.dropout_factor(key);
      const Vector dscore = probability * MulSub(hn::Load(kFloats, dscores + at), factor, mean);
      const Vector product = hn::Load(kFloats, scores + at);
      Store(probability * factor, kFloats, scores + at);
      Store(dscore * NegMulAdd(product * bend, product, scale), kFloats, dscores + at);
      if (wants_dbias) Store(dscore, kFloats, bias + at);
    }
  }

  const AttentionGeometry& g_;
  int64_t width_;
  float *q_t_, *result_t_, *doutput_t_;  // the result is the output, or dq
  float *q_, *doutput_, *k_, *v_;
  float *scores_, *dscores_, *bias_;
  float* pairs_ = nullptr;  // if the products run in bf16
  KeyRows keys_, values_;   // of the tile in work
};

}  // namespace

void run_attention(const Attention& /*op*/, const KernelCall& call, int threads) {
  const AttentionGeometry g = attention_geometry(call);
  const AttentionScratch scratch = attention_scratch(call, threads);
  const int64_t heads = g.kv * g.group;
  const int64_t tiles = ceil_div(g.queries, kTileQueries);
  parallel_pieces(threads, g.batch * heads * tiles, [&](int64_t piece, int thread) {
    // Under a causal mask the last queries have the most to do, so they start first.
    const Queries queries = queries_of(g, piece / tiles / heads, piece / tiles % heads, tiles - 1 - piece % tiles);
    Attender(g, scratch, call.workspace, thread).forward(queries);
  });
}

void run_attention_grad(const AttentionGrad& /*op*/, const KernelCall& call, int threads) {
  const AttentionGeometry g = attention_geometry(call);
  const AttentionScratch scratch = attention_scratch(call, threads);
  const int64_t tiles = ceil_div(g.queries, kTileQueries);
  const int64_t parts = scratch.parts;
  const int64_t dv_offset = g.keys * scratch.width;
  const auto sums_at = [&](int64_t slot) {
    return reinterpret_cast<float*>(call.workspace) + threads * scratch.tile_floats + slot * scratch.sum_floats;
  };
  if (g.dbias != nullptr) std::fill_n(g.dbias, call.outputs[3].element_count(), 0.0F);

  for (int64_t wave = 0; wave < g.batch; wave += scratch.wave_rows) {
    const auto write_item = [&](int64_t item, float* sums) {
      for (const auto& [tensor, rows] : {std::pair(g.dk, sums), std::pair(g.dv, sums + dv_offset)}) {
        copy_block(matrix_of(rows, g.keys, g.head_dim, scratch.width),
                   key_rows(g, tensor, wave + item / g.kv, item % g.kv, {0, g.keys}));
      }
    };
    const int64_t items = scratch.wave_rows * g.kv;
    parallel_pieces(threads, items * parts, [&](int64_t piece, int thread) {
      const int64_t item = piece / parts;
      float* sums = sums_at(parts == 1 ? thread : piece);
      fill(0, elements(sums), {0, scratch.sum_floats});
      Attender attender(g, scratch, call.workspace, thread);
      for (int64_t index = piece % parts; index < tiles * g.group; index += parts) {
        const int64_t head = item % g.kv * g.group + index % g.group;
        attender.backward(queries_of(g, wave + item / g.kv, head, index / g.group), sums, sums + dv_offset);
      }
      if (parts == 1) write_item(item, sums);
    });
    if (parts == 1) continue;
    parallel_pieces(threads, items, [&](int64_t item, int /*thread*/) {
      float* sums = sums_at(item * parts);
      for (int64_t part = 1; part < parts; ++part) {
        copy(elements(sums_at(item * parts + part)), elements(sums), {0, scratch.sum_floats}, true);
      }
      write_item(item, sums);
    });
  }
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(Attention, run_attention)
REDCO_EXPORT_KERNEL(AttentionGrad, run_attention_grad)
}  // namespace redco::cpu
#endif
