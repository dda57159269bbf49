// Kernel calls read as plain sizes and pointers, once for all back ends. The structs can be passed to a GPU kernel.
#pragma once

#include <cmath>
#include <span>

#include "core/base/random.h"
#include "core/device/kernel_call.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"

namespace redco {

constexpr int kMaxRank = 6;

// Row-major, with rows `pitch` elements apart.
struct Matrix {
  std::byte* data;
  DType dtype;
  int64_t rows, columns, pitch;
};

// The first `row_dims` dimensions are the rows. By default that is all but the last.
Matrix as_matrix(const TensorView& view, size_t row_dims);
Matrix as_matrix(const TensorView& view);

// c (+)= a b + bias + residual, where a is m x k and b is k x n once those marked as transposed are read so.
struct Product {
  Matrix a, b, c;
  bool a_transposed, b_transposed;
  int64_t m, n, k;
  const std::byte* bias;  // n elements of a's type
  bool has_bias, accumulate;
  const std::byte* residual;  // it lies as c does, and may be c itself
  bool has_residual;
  int64_t batches = 1;  // of dense operands, each right after the one before
};

Product product_of(const KernelCall& contract);
Product one_of_batch(Product product, int64_t index);

// A Copy with adjacent dimensions merged where both sides allow. A repeated dimension has a source stride of 0.
struct CopyGeometry {
  int rank;  // at least 1
  int64_t sizes[kMaxRank], source_strides[kMaxRank], target_strides[kMaxRank];
};

CopyGeometry copy_geometry(const KernelCall& copy);

// Element (o, r, i) of a Reduce's input is at o * outer_stride + r * reduced_stride + i. The output is dense.
struct ReduceGeometry {
  int64_t outer, reduced, inner, outer_stride, reduced_stride;
};

ReduceGeometry reduce_geometry(const KernelCall& reduce);

// A Gather or a Scatter. The tables lie one after another, and so do their tokens. The ids repeat after `id_count`.
struct GatherGeometry {
  int64_t tables, tokens_per_table, first_row, rows_per_table, width, id_count;
  const int32_t* ids;
};

GatherGeometry gather_geometry(const TensorView& table, const TensorView& ids, const TensorView& gathered);

REDCO_PORTABLE const int32_t* id_of(const GatherGeometry& gather, int64_t token) {
  return gather.ids + (token < gather.id_count ? token : token % gather.id_count);
}

// The token's row among those of all the tables, or -1 if the shard lacks it.
REDCO_PORTABLE int64_t gathered_row(const GatherGeometry& gather, int64_t token) {
  const int64_t row = *id_of(gather, token) - gather.first_row;
  if (row < 0 || row >= gather.rows_per_table) return -1;
  return gather.tables == 1 ? row : token / gather.tokens_per_table * gather.rows_per_table + row;
}

// What gives each of a shard's rows its key for random draws; see Random.
struct RowKeys {
  int rank;
  int64_t sizes[kMaxRank], origins[kMaxRank];
  int64_t key_strides[kMaxRank];  // 0 in a dimension that the key lacks
  int words[kMaxRank];            // where the key has the dimension's coordinate, or 0
  const int32_t* key;
  uint64_t site;
};

RowKeys row_keys(std::span<const Extent> rows, const TensorView& key, uint64_t site);

// For all dimensions of `drawn` but the last.
RowKeys row_keys(const TensorView& drawn, const TensorView& key, uint64_t site);

REDCO_PORTABLE uint64_t row_key(const RowKeys& keys, int64_t row) {
  const int32_t* words = keys.key;
  int64_t below = 1;
  for (int dim = keys.rank - 1; dim >= 0; below *= keys.sizes[dim--]) {
    if (keys.words[dim] != 0) words += row / below % keys.sizes[dim] * keys.key_strides[dim];
  }
  uint64_t key =
      fold(uint64_t{static_cast<uint32_t>(words[0])} | uint64_t{static_cast<uint32_t>(words[1])} << 32, keys.site);
  for (int dim = 0; dim < keys.rank; ++dim) {
    below /= keys.sizes[dim];
    const int64_t coordinate = keys.words[dim] != 0 ? words[keys.words[dim]] : keys.origins[dim] + row / below;
    if (coordinate >= 0) key = fold(key, coordinate);
    row %= below;
  }
  return key;
}

// The operands of Attention or AttentionGrad. Those that the call lacks are null.
struct AttentionGeometry {
  Attention op;  // its mask counts from the shard's first query
  DType dtype;
  int64_t batch, queries, keys, kv, group, head_dim;
  RowKeys score_keys;  // with dropout, for (batch, kv, group, query), as in log_sum_exp
  const std::byte *q, *k, *v, *bias, *doutput;
  const int32_t *query_segments, *key_segments;
  std::byte *output, *dq, *dk, *dv;
  float *log_sum_exp, *dbias;
  const float* sinks;
};

AttentionGeometry attention_geometry(const KernelCall& attention);

// A cap of 0 is none.
REDCO_PORTABLE float capped_score(float score, float cap) { return cap > 0 ? cap * tanhf(score / cap) : score; }

// The first of `count` tokens whose segment is not below this one. Padding, which is 0, comes after all others.
REDCO_PORTABLE int64_t first_in_segment(const int32_t* segments, int64_t count, int32_t segment) {
  int64_t begin = 0;
  for (int64_t end = count; begin < end;) {
    const int64_t middle = begin + (end - begin) / 2;
    if (segments[middle] != 0 && segments[middle] < segment) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// The row key for a row of log_sum_exp, to which a key's index is the column. `random_bits` adds the column to the low
// half, so taking the segment's start from that half makes the columns count from there.
REDCO_PORTABLE uint64_t score_key(const AttentionGeometry& g, int64_t row) {
  const uint64_t key = row_key(g.score_keys, row);
  if (!g.op.segmented) return key;
  const int64_t batch = row / (g.kv * g.group * g.queries);
  const int32_t segment = g.query_segments[batch * g.queries + row % g.queries];
  const int64_t start = first_in_segment(g.key_segments + batch * g.keys, g.keys, segment);
  return key >> 32 << 32 | static_cast<uint32_t>(key - start);
}

// Row r of `x` goes to row r of `cache`, from column *first_slot * slot_width on.
struct CacheWriteGeometry {
  Matrix cache, x;
  int64_t slot_width;
  const int32_t* first_slot;
};

CacheWriteGeometry cache_write_geometry(const KernelCall& writing);

struct CachedAttentionGeometry {
  CachedAttention op;
  DType dtype;
  int64_t batch, queries, slots, places, kv, group, head_dim;
  std::byte *q, *keys, *values, *bias, *output;  // `bias` may be null
  const int32_t* seen;
  const float* sinks;  // may be null
};

CachedAttentionGeometry cached_attention_geometry(const KernelCall& cached);

// The first place in the window, of a query that lists so many slots.
REDCO_PORTABLE int64_t first_in_window(const CachedAttention& op, int64_t listed) {
  return op.window > 0 && listed > op.window ? listed - op.window : 0;
}

// A ShortConvolution, whose `other` is its output, or its gradient, whose `other` is dy.
struct ConvolutionGeometry {
  Matrix x, other;  // a row for each token
  int64_t length, taps;
  const int32_t* positions;
  float* weights;  // the taps, or their gradient
  bool transposed;
};

ConvolutionGeometry convolution_geometry(const KernelCall& convolution);

// The token that a tap joins with this one, or -1.
REDCO_PORTABLE int64_t tapped_token(const ConvolutionGeometry& g, int64_t token, int64_t tap) {
  const int64_t lag = g.taps - 1 - tap;
  const int64_t place = token % g.length;
  if (g.transposed) return place + lag < g.length && g.positions[token + lag] >= lag ? token + lag : -1;
  return place >= lag && g.positions[token] >= lag ? token - lag : -1;
}

// For slow, plain code. Row-major in the order of `dims`, and repeated along those that the view lacks.
std::vector<int64_t> element_offsets(const TensorView& view, const Shape& dims);

bool is_attention(const KernelCall& call);  // forward or backward

}  // namespace redco
