// The softmax between the products of tiled attention.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/pack.cuh"

namespace redco::cuda::kernels {

// Which keys one query sees.
struct Sight {
  KeyRange range;
  int32_t segment;
  const int32_t* key_segments;  // of its row of the batch, or null

  __device__ Sight(const AttentionGeometry& g, int64_t batch, int64_t query)
      : range(visible_keys(g.op.mask, query, g.keys)),
        segment(g.op.segmented ? g.query_segments[batch * g.queries + query] : 0),
        key_segments(g.op.segmented ? g.key_segments + batch * g.keys : nullptr) {
    if (g.op.segmented && segment == 0) range.end = 0;
  }

  // A bit for each key of the pack that starts at `key`.
  __device__ uint32_t of_pack(int64_t key) const {
    const int begin = valid_count<kWidePack>(range.begin - key);
    const int end = valid_count<kWidePack>(range.end - key);
    const auto segments = load_optional<kWidePack>(key_segments, key, end);
    uint32_t seen = 0;
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) seen |= i >= begin && i < end && segments[i] == segment ? 1U << i : 0;
    return seen;
  }
};

// One query of one head, in a tile. A warp takes each.
template <typename T>
struct ScoreRow {
  const ScoreTile& tile;
  int64_t start;  // in the tile's matrices
  int64_t batch, head, query;
  int64_t statistic;  // in log_sum_exp
  Sight sight;
  uint64_t random_key = 0;

  __device__ ScoreRow(const ScoreTile& of, const AttentionGeometry& g, int64_t row)
      : tile(of),
        start(row * of.pitch),
        batch(row / (g.group * of.queries * g.kv)),
        head(row / (g.group * of.queries) % g.kv * g.group + row % g.group),
        query(of.first_query + row / g.group % of.queries),
        statistic((batch * g.kv * g.group + head) * g.queries + query),
        sight(g, batch, query) {
    if (g.op.dropout > 0) random_key = score_key(g, statistic);
  }

  // With their bias, and minus infinity for the keys that are not seen.
  __device__ void read_scores(int64_t column, float (&scores)[kWidePack]) const {
    const AttentionGeometry& g = tile.attention;
    const int64_t key = tile.first_key + column;
    const auto products = load<kWidePack>(tile.scores + start + column, tile.keys - column);
    const auto biases = load_optional<kWidePack>(reinterpret_cast<const T*>(g.bias),
                                                 (head * g.queries + query) * g.keys + key, tile.keys - column);
    const uint32_t seen = sight.of_pack(key);
#pragma unroll
    for (int i = 0; i < kWidePack; ++i)
      scores[i] = (seen >> i & 1U) != 0 ? capped_score(products[i], g.op.soft_cap) + biases[i] : -INFINITY;
  }

  __device__ float dropout_factor(int64_t column) const {
    const float probability = tile.attention.op.dropout;
    if (probability == 0) return 1;
    const uint32_t bits = random_bits(random_key, static_cast<uint32_t>(tile.first_key + column));
    return bits >= drop_threshold(probability) ? 1 / (1 - probability) : 0;
  }
};

REDCO_PORTABLE int64_t score_rows(const ScoreTile& tile) {
  return tile.attention.batch * tile.attention.kv * tile.queries * tile.attention.group;
}

template <typename T>
__global__ void tile_softmax(const __grid_constant__ ScoreTile tile) {
  constexpr int N = kWidePack;
  if (warp_number() >= score_rows(tile)) return;
  const ScoreRow<T> row(tile, tile.attention, warp_number());
  float scores[N];

  // Each lane keeps its sum relative to the highest score so far, which starts finite so that no difference is NaN.
  float highest = -0x1p127F;
  float total = 0;
  if (tile.attention.op.has_sinks && lane_number() == 0) {
    highest = tile.attention.sinks[row.head];
    total = 1;
  }
  for (int64_t column = lane_number() * N; column < tile.keys; column += kWarp * N) {
    row.read_scores(column, scores);
    const float before = highest;
#pragma unroll
    for (const float score : scores) highest = fmaxf(highest, score);
    total *= __expf(before - highest);
#pragma unroll
    for (const float score : scores) total += __expf(score - highest);
  }
  const float row_highest = across_warp<Max>(highest);
  total = across_warp<Sum>(total * __expf(highest - row_highest));
  const float log_sum_exp = total == 0 ? 0 : row_highest + logf(total);
  if (lane_number() == 0) tile.attention.log_sum_exp[row.statistic] = log_sum_exp;

  for (int64_t column = lane_number() * N; column < tile.keys; column += kWarp * N) {
    row.read_scores(column, scores);
    store_each<N>(reinterpret_cast<T*>(tile.probabilities) + row.start + column, tile.keys - column,
                  [&](int i) { return __expf(scores[i] - log_sum_exp) * row.dropout_factor(column + i); });
  }
}

// For dbias, it also leaves the gradient of the scores in their place, unrounded.
template <typename T>
__global__ void tile_softmax_grad(const __grid_constant__ ScoreTile tile) {
  constexpr int N = kWidePack;
  if (warp_number() >= score_rows(tile)) return;
  const AttentionGeometry& g = tile.attention;
  const ScoreRow<T> row(tile, g, warp_number());
  const float log_sum_exp = g.log_sum_exp[row.statistic];

  // The mean of dprobabilities under the probabilities is doutput . output.
  const int64_t features = ((row.batch * g.queries + row.query) * g.kv * g.group + row.head) * g.head_dim;
  float mean = 0;
  for (int64_t at = features + lane_number(); at < features + g.head_dim; at += kWarp) {
    mean += to_float(reinterpret_cast<const T*>(g.doutput)[at]) * to_float(reinterpret_cast<const T*>(g.output)[at]);
  }
  mean = across_warp<Sum>(mean);

  for (int64_t column = lane_number() * N; column < tile.keys; column += kWarp * N) {
    const int64_t at = row.start + column;
    const int64_t left = tile.keys - column;
    const auto dprobabilities = load<N>(tile.dprobabilities + at, left);
    float scores[N];
    float kept[N];
    float dscores[N];
    row.read_scores(column, scores);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float probability = __expf(scores[i] - log_sum_exp);
      const float factor = row.dropout_factor(column + i);
      kept[i] = probability * factor;
      const float share = g.op.soft_cap > 0 && probability > 0 ? __fdividef(scores[i], g.op.soft_cap) : 0;
      dscores[i] = probability * (dprobabilities[i] * factor - mean) * (1 - share * share);
    }
    store(reinterpret_cast<T*>(tile.probabilities) + at, left, kept);
    store(reinterpret_cast<T*>(tile.dscores) + at, left, dscores);
    if (g.dbias != nullptr) store(tile.scores + at, left, dscores);
  }
}

// A thread for each (kv, query of the tile, group, key) adds up the batch.
static __global__ void tile_bias_grad(const __grid_constant__ ScoreTile tile) {
  const AttentionGeometry& g = tile.attention;
  const int64_t batch_rows = score_rows(tile) / g.batch;
  const int64_t row = thread_number() / g.keys;
  if (row >= batch_rows) return;
  const int64_t key = thread_number() % g.keys;
  const int64_t column = key - tile.first_key;
  float total = 0;
  if (column >= 0 && column < tile.keys) {
    for (int64_t batch = 0; batch < g.batch; ++batch)
      total += tile.scores[(batch * batch_rows + row) * tile.pitch + column];
  }
  const int64_t head = row / (g.group * tile.queries) * g.group + row % g.group;
  g.dbias[(head * g.queries + tile.first_query + row / g.group % tile.queries) * g.keys + key] = total;
}

inline void softmax(Queue queue, const ScoreTile& tile) {
  with_type(tile.attention.dtype,
            [&]<typename T>(T) { launch(queue, tile_softmax<T>, warp_for_each(score_rows(tile)), tile); });
}

inline void softmax_grad(Queue queue, const ScoreTile& tile) {
  const AttentionGeometry& g = tile.attention;
  with_type(g.dtype,
            [&]<typename T>(T) { launch(queue, tile_softmax_grad<T>, warp_for_each(score_rows(tile)), tile); });
  if (g.dbias != nullptr) launch(queue, tile_bias_grad, thread_for_each(score_rows(tile) / g.batch * g.keys), tile);
}

}  // namespace redco::cuda::kernels
