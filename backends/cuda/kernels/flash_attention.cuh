// Attention in bf16 that never stores its scores, and visits only the keys that its queries see.
//
// Whatever the mask and the segments, a query sees one span of keys, and a key is seen by one span of queries. A first
// kernel writes those spans. A block then owns 64 rows of a result, and walks over the tiles that their spans cover.
// The backward pass does so once by query and once by key, so it needs no atomics and repeats bit for bit.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/tensor_cores.cuh"

namespace redco::cuda::kernels {

// A tile of the forward pass has twice the columns of one of the backward pass, which keeps twice the sums.
constexpr int kForwardColumns = 64;
constexpr int kBackwardColumns = 32;
constexpr int kSharedRows = kBlockRows + 2 * kForwardColumns;
static_assert(kSharedRows == 2 * kBlockRows + 2 * kBackwardColumns);

// A thread for each query, or with `by_key` for each key.
static __global__ void write_spans(const __grid_constant__ FlashInputs inputs, bool by_key) {
  const AttentionGeometry& g = inputs.attention;
  const int64_t tokens = by_key ? g.keys : g.queries;
  const int64_t others = by_key ? g.queries : g.keys;
  const int64_t at = thread_number();
  if (at >= g.batch * tokens) return;
  KeyRange range =
      by_key ? seeing_queries(g.op.mask, at % tokens, others) : visible_keys(g.op.mask, at % tokens, others);
  if (g.op.segmented) {
    const int32_t segment = (by_key ? g.key_segments : g.query_segments)[at];
    const int32_t* segments = (by_key ? g.query_segments : g.key_segments) + at / tokens * others;
    const int64_t begin = first_in_segment(segments, others, segment);
    const int64_t end = segment == 0 ? 0 : first_in_segment(segments, others, segment + 1);
    range = {range.begin > begin ? range.begin : begin, range.end < end ? range.end : end};
  }
  const bool is_empty = range.begin >= range.end;
  (by_key ? inputs.query_spans : inputs.key_spans)[at] = {is_empty ? INT32_MAX : static_cast<int32_t>(range.begin),
                                                          is_empty ? 0 : static_cast<int32_t>(range.end)};
}

static __global__ void write_score_keys(const __grid_constant__ FlashInputs inputs) {
  const AttentionGeometry& g = inputs.attention;
  const int64_t row = thread_number();
  if (row < g.batch * g.kv * g.group * g.queries) inputs.score_keys[row] = score_key(g, row);
}

// The mean of a query's dprobabilities under its probabilities is doutput . output. A warp takes each.
static __global__ void write_row_means(const __grid_constant__ FlashInputs inputs) {
  const AttentionGeometry& g = inputs.attention;
  const int64_t heads = g.kv * g.group;
  const int64_t row = warp_number();
  if (row >= g.batch * g.queries * heads) return;
  float total = 0;
  for (int64_t column = lane_number() * kWidePack; column < g.head_dim; column += kWarp * kWidePack) {
    const int64_t at = row * g.head_dim + column;
    const auto output = load<kWidePack>(reinterpret_cast<const BFloat16*>(g.output) + at, kWidePack);
    const auto doutput = load<kWidePack>(reinterpret_cast<const BFloat16*>(g.doutput) + at, kWidePack);
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) total += output[i] * doutput[i];
  }
  total = across_warp<Sum>(total);
  const int64_t token = row / heads;
  if (lane_number() == 0)
    inputs.row_means[(token / g.queries * heads + row % heads) * g.queries + token % g.queries] = total;
}

// The spans of a block's rows.
struct Spans {
  TokenSpan of_row[2];  // this lane's
  TokenSpan of_warp, of_block;

  __device__ Spans(const TokenSpan* spans, int rows) {
    const auto span_of = [&](int row) { return row < rows ? spans[row] : TokenSpan{INT32_MAX, 0}; };
    const auto union_in_warp = [](TokenSpan a, TokenSpan b) {
      return TokenSpan{__reduce_min_sync(kAllLanes, min(a.begin, b.begin)),
                       __reduce_max_sync(kAllLanes, max(a.end, b.end))};
    };
    of_row[0] = span_of(lane_row(0));
    of_row[1] = span_of(lane_row(1));
    of_warp = union_in_warp(of_row[0], of_row[1]);
    of_block = union_in_warp(span_of(lane_number()), span_of(kWarp + lane_number()));
  }

  __device__ bool has(int half, int column) const { return column >= of_row[half].begin && column < of_row[half].end; }
  __device__ bool warp_has_any(int first, int count) const {
    return first < of_warp.end && first + count > of_warp.begin;
  }
};

// What a block makes: some rows of one head, and N of their features. A wider head takes several blocks, each of which
// works out the scores again.
template <int N>
struct BlockShare {
  int slice, head, batch, first_row, rows, panels;

  // Under a causal mask, late queries and early keys have the most work, so they start first.
  __device__ BlockShare(const AttentionGeometry& g, bool by_key) {
    const auto tokens = static_cast<int>(by_key ? g.keys : g.queries);
    unsigned rest = blockIdx.x;
    const auto take = [&](int64_t count) {
      const unsigned index = rest % static_cast<unsigned>(count);
      rest /= static_cast<unsigned>(count);
      return static_cast<int>(index);
    };
    const int slices = (static_cast<int>(g.head_dim) + N - 1) / N;
    slice = take(slices);
    head = take(by_key ? g.kv : g.kv * g.group);
    batch = take(g.batch);
    first_row = kBlockRows * (by_key ? static_cast<int>(rest) : (tokens - 1) / kBlockRows - static_cast<int>(rest));
    rows = min(kBlockRows, tokens - first_row);
    panels = slices * N / kPanelWidth;
  }

  __device__ int first_panel() const { return slice * N / kPanelWidth; }

  // `result` is the whole head's.
  __device__ void write(const Sums<N>& sums, const float (&factors)[2], const SharedTile<kBlockRows>& staging,
                        const GlobalRows& result) const {
    write_rows(sums, factors, staging, const_cast<BFloat16*>(result.data) + first_row * result.pitch + slice * N,
               result.pitch, rows, result.width - slice * N);
  }
};

// One head of an operand with `heads` for each of a row's `tokens`.
__device__ inline GlobalRows head_of(const AttentionGeometry& g, const std::byte* operand, int64_t tokens,
                                     int64_t heads, int batch, int head) {
  return {reinterpret_cast<const BFloat16*>(operand) + (batch * tokens * heads + head) * g.head_dim, heads * g.head_dim,
          static_cast<int>(g.head_dim)};
}

__device__ inline GlobalRows like_q(const AttentionGeometry& g, const std::byte* operand, int batch, int head) {
  return head_of(g, operand, g.queries, g.kv * g.group, batch, head);
}

__device__ inline GlobalRows like_k(const AttentionGeometry& g, const std::byte* operand, int batch, int kv) {
  return head_of(g, operand, g.keys, g.kv, batch, kv);
}

// The draws of one head, which are those of every other back end.
struct HeadDropout {
  const FlashInputs& inputs;
  int batch, head;

  __device__ bool is_on() const { return inputs.drop_threshold > 0; }

  // A bit for each Element, which says whether it is kept. The loop stays rolled, since the
  // draws would otherwise take the sums' registers.
  template <int N, bool kByKey>
  __device__ uint32_t kept(int first_row, int first_column) const {
    if (!is_on()) return ~0U;
    const AttentionGeometry& g = inputs.attention;
    const uint64_t* keys = inputs.score_keys + (batch * g.kv * g.group + head) * g.queries;
    uint32_t bits = 0;
#pragma unroll 1
    for (int piece = 0; piece < N / 8; ++piece) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Element at{4 * piece + i};
        const int row = first_row + lane_row(i / 2);
        const int column = first_column + at.column();
        const int query = min(kByKey ? column : row, static_cast<int>(g.queries) - 1);
        const uint32_t draw = random_bits(keys[query], kByKey ? row : column);
        bits |= (draw >= inputs.drop_threshold ? 1U : 0U) << at.number;
      }
    }
    return bits;
  }
};

// Applies the scores' cap to their products, and tells `visit` each one's slope.
template <int N, typename Visit>
__device__ void cap_products(const Attention& op, Sums<N>& products, Visit visit) {
  if (op.soft_cap == 0) return;
  const float cap = __fdividef(op.soft_cap, op.scale);
  const float inverse = __fdividef(op.scale, op.soft_cap);
  products.for_each([&](float& product, Element at) {
    const float share = tanhf(product * inverse);
    product = cap * share;
    visit(1 - share * share, at);
  });
}

template <typename Combine>
__device__ float across_row(float value) {
  value = Combine::of(value, __shfl_xor_sync(kAllLanes, value, 1));
  return Combine::of(value, __shfl_xor_sync(kAllLanes, value, 2));
}

// Each row's sum is kept relative to its highest score so far, which starts finite so that no difference is NaN.
struct RunningSoftmax {
  float highest[2] = {-0x1p126F, -0x1p126F};
  float total[2] = {};  // this lane's part

  // Turns scores into their exponentials, and brings `output` to the same base.
  template <int N>
  __device__ void add(Sums<kForwardColumns>& scores, Sums<N>& output) {
    float now[2] = {highest[0], highest[1]};
    scores.for_each([&](float score, Element at) { now[at.half()] = fmaxf(now[at.half()], score); });
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      now[half] = across_row<Max>(now[half]);
      shrink[half] = __expf(highest[half] - now[half]);
      highest[half] = now[half];
      total[half] *= shrink[half];
    }
    output.for_each([&](float& sum, Element at) { sum *= shrink[at.half()]; });
    scores.for_each([&](float& score, Element at) {
      score = __expf(score - now[at.half()]);
      total[at.half()] += score;
    });
  }
};

// The values arrive while the scores are made, and the next keys while the values are used.
template <int N>
__global__ __launch_bounds__(kTileThreads, 2) void flash_forward(const __grid_constant__ FlashInputs inputs) {
  const AttentionGeometry& g = inputs.attention;
  const BlockShare<N> share(g, /*by_key=*/false);
  const Spans spans(inputs.key_spans + share.batch * g.queries + share.first_row, share.rows);
  const HeadDropout dropout{inputs, share.batch, share.head};
  const int kv = share.head / static_cast<int>(g.group);
  const SharedTile<kBlockRows> q{static_cast<BFloat16*>(dynamic_shared_memory()), share.panels};
  const SharedTile<kForwardColumns> k{q.end(), share.panels};
  const SharedTile<kForwardColumns> v{k.end(), share.panels};
  const auto [begin, end] = spans.of_block;

  RunningSoftmax softmax;
  if (g.op.has_sinks) softmax = {{g.sinks[share.head], g.sinks[share.head]}, {0.25F, 0.25F}};  // a row has four lanes
  Sums<N> output;
  q.fetch(like_q(g, g.q, share.batch, share.head), share.first_row, share.first_row + share.rows);
  if (begin < end) k.fetch(like_k(g, g.k, share.batch, kv), begin, end);
  for (int first = begin; first < end; first += kForwardColumns) {
    const bool takes_part = spans.warp_has_any(first, kForwardColumns);
    wait_for_copies();
    __syncthreads();
    v.fetch(like_k(g, g.v, share.batch, kv), first, end);
    Sums<kForwardColumns> scores;
    if (takes_part) scores = multiply_transposed(q, k);

    wait_for_copies();
    __syncthreads();
    if (first + kForwardColumns < end) k.fetch(like_k(g, g.k, share.batch, kv), first + kForwardColumns, end);
    if (!takes_part) continue;
    cap_products(g.op, scores, [](float /*slope*/, Element /*at*/) {});
    scores.for_each([&](float& score, Element at) {
      score = spans.has(at.half(), first + at.column()) ? score * g.op.scale : -INFINITY;
    });
    softmax.add(scores, output);
    if (dropout.is_on()) {
      const uint32_t kept = dropout.kept<kForwardColumns, /*kByKey=*/false>(share.first_row, first);
      scores.for_each(
          [&](float& score, Element at) { score *= (kept >> at.number & 1U) != 0 ? inputs.kept_factor : 0; });
    }
    add_product(output, scores, v, share.first_panel());
  }

  float* log_sum_exp = g.log_sum_exp + (share.batch * g.kv * g.group + share.head) * g.queries + share.first_row;
  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_row<Sum>(softmax.total[half]);
    factors[half] = total == 0 ? 0 : __fdividef(1, total);
    if (share.slice == 0 && first_lane_column() == 0 && lane_row(half) < share.rows)
      log_sum_exp[lane_row(half)] = total == 0 ? 0 : softmax.highest[half] + logf(total);
  }
  share.write(output, factors, q, like_q(g, g.output, share.batch, share.head));
}

// The arithmetic between the products, in one tile of the backward pass. It has two steps so that fewer of the queries'
// statistics are in registers at once.
template <bool kByKey>
struct TileGradient {
  using Tile = Sums<kBackwardColumns>;

  const FlashInputs& inputs;
  int64_t first_statistic;  // of the head
  int first_row, first_column;
  uint32_t kept;

  __device__ TileGradient(const FlashInputs& of, const HeadDropout& dropout, int batch, int head, int row, int column)
      : inputs(of),
        first_statistic((batch * of.attention.kv * of.attention.group + head) * of.attention.queries),
        first_row(row),
        first_column(column),
        kept(dropout.kept<kBackwardColumns, kByKey>(row, column)) {}

  // Takes the gradients of the probabilities that were kept back through the dropout, and takes their mean away.
  __device__ void centre(Tile& gradients) const {
    gradients.for_each(
        [&](float& gradient, Element at) { gradient = gradient * factor_of(at) - statistic(inputs.row_means, at); });
  }

  // Scores become the probabilities that were kept, and centred gradients those of the scores, less their scale.
  __device__ void finish(const Spans& spans, Tile& scores, Tile& gradients) const {
    const AttentionGeometry& g = inputs.attention;
    cap_products(g.op, scores, [&](float slope, Element at) { gradients[at] *= slope; });
    scores.for_each([&](float& score, Element at) {
      const float exponential = __expf(score * g.op.scale - statistic(g.log_sum_exp, at));
      const float probability = spans.has(at.half(), first_column + at.column()) ? exponential : 0;
      score = probability * factor_of(at);
      gradients[at] *= probability;
    });
  }

  __device__ float factor_of(Element at) const { return (kept >> at.number & 1U) != 0 ? inputs.kept_factor : 0; }
  __device__ float statistic(const float* all, Element at) const {
    const int query = kByKey ? first_column + at.column() : first_row + lane_row(at.half());
    return __ldg(all + first_statistic + min(query, static_cast<int>(inputs.attention.queries) - 1));
  }
};

// Makes dq. The keys arrive while the values are used, and the next values while the keys are.
template <int N>
__global__ __launch_bounds__(kTileThreads, 2) void flash_backward_by_query(const __grid_constant__ FlashInputs inputs) {
  const AttentionGeometry& g = inputs.attention;
  const BlockShare<N> share(g, /*by_key=*/false);
  const Spans spans(inputs.key_spans + share.batch * g.queries + share.first_row, share.rows);
  const HeadDropout dropout{inputs, share.batch, share.head};
  const int kv = share.head / static_cast<int>(g.group);
  const SharedTile<kBlockRows> q{static_cast<BFloat16*>(dynamic_shared_memory()), share.panels};
  const SharedTile<kBlockRows> doutput{q.end(), share.panels};
  const SharedTile<kBackwardColumns> k{doutput.end(), share.panels};
  const SharedTile<kBackwardColumns> v{k.end(), share.panels};
  const auto [begin, end] = spans.of_block;

  Sums<N> dq;
  q.fetch(like_q(g, g.q, share.batch, share.head), share.first_row, share.first_row + share.rows);
  doutput.fetch(like_q(g, g.doutput, share.batch, share.head), share.first_row, share.first_row + share.rows);
  if (begin < end) v.fetch(like_k(g, g.v, share.batch, kv), begin, end);
  for (int first = begin; first < end; first += kBackwardColumns) {
    const bool takes_part = spans.warp_has_any(first, kBackwardColumns);
    wait_for_copies();
    __syncthreads();
    k.fetch(like_k(g, g.k, share.batch, kv), first, end);
    const TileGradient</*kByKey=*/false> tile(inputs, dropout, share.batch, share.head, share.first_row, first);
    Sums<kBackwardColumns> gradients;
    if (takes_part) tile.centre(gradients = multiply_transposed(doutput, v));

    wait_for_copies();
    __syncthreads();
    if (first + kBackwardColumns < end) v.fetch(like_k(g, g.v, share.batch, kv), first + kBackwardColumns, end);
    if (!takes_part) continue;
    Sums<kBackwardColumns> scores = multiply_transposed(q, k);
    tile.finish(spans, scores, gradients);
    add_product(dq, gradients, k, share.first_panel());
  }
  share.write(dq, {g.op.scale, g.op.scale}, q, like_q(g, g.dq, share.batch, share.head));
}

// Makes dk and dv, from the transposed scores of each head in the group in turn.
template <int N>
__global__ __launch_bounds__(kTileThreads, 2) void flash_backward_by_key(const __grid_constant__ FlashInputs inputs) {
  const AttentionGeometry& g = inputs.attention;
  const BlockShare<N> share(g, /*by_key=*/true);
  const Spans spans(inputs.query_spans + share.batch * g.keys + share.first_row, share.rows);
  const SharedTile<kBlockRows> k{static_cast<BFloat16*>(dynamic_shared_memory()), share.panels};
  const SharedTile<kBlockRows> v{k.end(), share.panels};
  const SharedTile<kBackwardColumns> q{v.end(), share.panels};
  const SharedTile<kBackwardColumns> doutput{q.end(), share.panels};
  const auto [begin, end] = spans.of_block;
  const auto group = static_cast<int>(g.group);

  Sums<N> dk;
  Sums<N> dv;
  k.fetch(like_k(g, g.k, share.batch, share.head), share.first_row, share.first_row + share.rows);
  v.fetch(like_k(g, g.v, share.batch, share.head), share.first_row, share.first_row + share.rows);
  for (int head = share.head * group; head < (share.head + 1) * group && begin < end; ++head) {
    const HeadDropout dropout{inputs, share.batch, head};
    doutput.fetch(like_q(g, g.doutput, share.batch, head), begin, end);
    for (int first = begin; first < end; first += kBackwardColumns) {
      const bool takes_part = spans.warp_has_any(first, kBackwardColumns);
      wait_for_copies();
      __syncthreads();
      q.fetch(like_q(g, g.q, share.batch, head), first, end);
      const TileGradient</*kByKey=*/true> tile(inputs, dropout, share.batch, head, share.first_row, first);
      Sums<kBackwardColumns> gradients;
      if (takes_part) tile.centre(gradients = multiply_transposed(v, doutput));

      wait_for_copies();
      __syncthreads();
      if (takes_part) {
        Sums<kBackwardColumns> scores = multiply_transposed(k, q);
        tile.finish(spans, scores, gradients);
        add_product(dv, scores, doutput, share.first_panel());
      }

      __syncthreads();
      if (first + kBackwardColumns < end)
        doutput.fetch(like_q(g, g.doutput, share.batch, head), first + kBackwardColumns, end);
      if (takes_part) add_product(dk, gradients, q, share.first_panel());
    }
  }
  share.write(dk, {g.op.scale, g.op.scale}, k, like_k(g, g.dk, share.batch, share.head));
  share.write(dv, {1, 1}, v, like_k(g, g.dv, share.batch, share.head));
}

template <int N>
void flash_attention_in_slices(Queue queue, const FlashInputs& inputs) {
  const AttentionGeometry& g = inputs.attention;
  const auto grid = [&](int64_t tokens, int64_t heads) {
    return Grid{ceil_div(tokens, kBlockRows) * g.batch * heads * ceil_div(g.head_dim, N), kTileThreads,
                static_cast<int>(kSharedRows * round_up(g.head_dim, N) * sizeof(BFloat16))};
  };
  launch(queue, write_spans, thread_for_each(g.batch * g.queries), inputs, /*by_key=*/false);
  if (inputs.drop_threshold > 0)
    launch(queue, write_score_keys, thread_for_each(g.batch * g.kv * g.group * g.queries), inputs);
  if (!inputs.backward) return launch(queue, flash_forward<N>, grid(g.queries, g.kv * g.group), inputs);
  launch(queue, write_spans, thread_for_each(g.batch * g.keys), inputs, /*by_key=*/true);
  launch(queue, write_row_means, warp_for_each(g.batch * g.queries * g.kv * g.group), inputs);
  launch(queue, flash_backward_by_key<N>, grid(g.keys, g.kv), inputs);
  launch(queue, flash_backward_by_query<N>, grid(g.queries, g.kv * g.group), inputs);
}

inline void flash_attention(Queue queue, const FlashInputs& inputs) {
  if (flash_slice_width(inputs.attention.head_dim) == kPanelWidth) {
    flash_attention_in_slices<kPanelWidth>(queue, inputs);
  } else {
    flash_attention_in_slices<2 * kPanelWidth>(queue, inputs);
  }
}

}  // namespace redco::cuda::kernels
