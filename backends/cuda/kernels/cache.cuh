// CacheWrite and CachedAttention.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/pack.cuh"
#include "core/device/cuda_workspace.h"
#include "core/device/portable_kernels.h"

namespace redco::cuda::kernels {

template <typename T>
__global__ void remember_tokens(CacheWriteGeometry g) {
  constexpr int N = kPack<T>;
  const auto [row, column, left] = place_in<N>({g.x.rows, g.x.columns});
  if (left <= 0) return;
  const auto pack = load<N>(reinterpret_cast<const T*>(g.x.data) + row * g.x.pitch + column, left);
  T* target = reinterpret_cast<T*>(g.cache.data) + row * g.cache.pitch + *g.first_slot * g.slot_width + column;
  store_each<N>(target, left, [&](int i) { return pack[i]; });
}

inline void run(Queue queue, const CacheWrite& /*op*/, const KernelCall& call) {
  const CacheWriteGeometry g = cache_write_geometry(call);
  with_type(g.x.dtype, [&]<typename T>(T) {
    launch(queue, remember_tokens<T>, thread_for_each_pack<kPack<T>>({g.x.rows, g.x.columns}), g);
  });
}

// A block takes one query and so many heads of one group, which share each key and value that it reads. It goes through
// the slots in tiles of one for each thread.
constexpr int kRecallHeads = kThreads / kWarp;
static_assert(kRecallHeads == kCudaCachedHeads && kThreads == kCudaCachedSlots);

// Where there are too few queries to fill the GPU, several blocks take one's tiles in turn. Each leaves its own result
// and its log_sum_exp here, for a second kernel to join.
struct SlotShares {
  int count;
  float *outputs, *log_sum_exp;  // [share, query, head, feature], and without the feature
};

struct RecallBlock {
  int heads;
  int64_t first_head;
  int64_t query_offset;  // into q and the output
  int64_t cache_offset;  // of slot 0
  const int32_t* seen;
};

__device__ inline RecallBlock recall_block(const CachedAttentionGeometry& g, int64_t number) {
  const int64_t parts = ceil_div(g.group, kRecallHeads);
  const int64_t first_in_group = number % parts * kRecallHeads;
  const int64_t kv = number / parts % g.kv;
  const int64_t query = number / parts / g.kv;
  const int64_t first_head = kv * g.group + first_in_group;
  return {.heads = valid_count<kRecallHeads>(g.group - first_in_group),
          .first_head = first_head,
          .query_offset = (query * g.kv * g.group + first_head) * g.head_dim,
          .cache_offset = (query / g.queries * g.slots * g.kv + kv) * g.head_dim,
          .seen = g.seen + query * g.places};
}

__device__ inline int listed_slots(const int32_t* seen, int places) {
  auto place = static_cast<int>(threadIdx.x);
  while (place < places && seen[place] >= 0) place += kThreads;
  return static_cast<int>(-across_block<Max>(-static_cast<float>(min(place, places))));
}

// The softmax of a block's heads, over the tiles so far.
struct RecallSoftmax {
  float weights[kRecallHeads][kThreads];  // of this tile, which are first its scores
  float highest[kRecallHeads], total[kRecallHeads];
  float shrink[kRecallHeads];  // what this tile's highest score does to the earlier sums
};

// A thread scores its own slot for each head.
template <typename T>
__device__ void score_slot(const CachedAttentionGeometry& g, const RecallBlock& block, int place, int listed,
                           RecallSoftmax& softmax) {
  constexpr int N = kPack<T>;
  const T* q = reinterpret_cast<const T*>(g.q) + block.query_offset;
  const T* key = reinterpret_cast<const T*>(g.keys) + block.cache_offset + block.seen[place] * g.kv * g.head_dim;
  float products[kRecallHeads] = {};
  for (int64_t column = 0; column < g.head_dim; column += N) {
    const auto features = load<N>(key + column, g.head_dim - column);
#pragma unroll
    for (int head = 0; head < kRecallHeads; ++head) {
      if (head >= block.heads) continue;
      const auto query = load<N>(q + head * g.head_dim + column, g.head_dim - column);
#pragma unroll
      for (int i = 0; i < N; ++i) products[head] += query[i] * features[i];
    }
  }
  const T* bias = reinterpret_cast<const T*>(g.bias);
  const int64_t bias_offset = (listed - 1 - place) * g.kv * g.group + block.first_head;
#pragma unroll
  for (int head = 0; head < kRecallHeads; ++head) {
    if (head >= block.heads) continue;
    const float shift = bias != nullptr ? to_float(bias[bias_offset + head]) : 0.0F;
    softmax.weights[head][threadIdx.x] = capped_score(g.op.scale * products[head], g.op.soft_cap) + shift;
  }
}

// A warp turns its own head's `count` scores into weights.
__device__ inline void weigh_scores(RecallSoftmax& softmax, int head, int count) {
  float* weights = softmax.weights[head];
  const float earlier = softmax.highest[head];
  float highest = earlier;
  for (int i = lane_number(); i < count; i += kWarp) highest = fmaxf(highest, weights[i]);
  highest = across_warp<Max>(highest);
  float total = 0;
  for (int i = lane_number(); i < count; i += kWarp) {
    weights[i] = __expf(weights[i] - highest);
    total += weights[i];
  }
  total = across_warp<Sum>(total);
  if (lane_number() != 0) return;
  softmax.highest[head] = highest;
  softmax.shrink[head] = __expf(earlier - highest);
  softmax.total[head] = softmax.total[head] * softmax.shrink[head] + total;
}

// To add up the values, the threads form teams. A team has a thread for each pack of a head, and a share of the slots.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    recall_slots(const __grid_constant__ CachedAttentionGeometry g, SlotShares shares) {
  constexpr int N = kPack<T>;
  __shared__ RecallSoftmax softmax;
  __shared__ float of_thread[N][kThreads];
  const RecallBlock block = recall_block(g, blockIdx.x / shares.count);
  const auto share = static_cast<int>(blockIdx.x % shares.count);
  const auto thread = static_cast<int>(threadIdx.x);
  const auto team_size = static_cast<int>(ceil_div(g.head_dim, N));
  const int teams = kThreads / team_size;
  const int team = thread / team_size;
  const int column = thread % team_size * N;
  const T* values = reinterpret_cast<const T*>(g.values) + block.cache_offset + column;
  if (thread < kRecallHeads) {
    const bool has_sink = g.op.has_sinks && share == 0 && thread < block.heads;
    softmax.highest[thread] = has_sink ? g.sinks[block.first_head + thread] : -INFINITY;
    softmax.total[thread] = has_sink ? 1 : 0;
  }
  const int listed = listed_slots(block.seen, static_cast<int>(g.places));

  float sums[kRecallHeads][N] = {};
  for (auto first = static_cast<int>(first_in_window(g.op, listed)) + share * kThreads; first < listed;
       first += shares.count * kThreads) {
    const int count = min(kThreads, listed - first);
    if (thread < count) score_slot<T>(g, block, first + thread, listed, softmax);
    __syncthreads();
    if (thread / kWarp < block.heads) weigh_scores(softmax, thread / kWarp, count);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kRecallHeads * N; ++i) {
      if (i / N < block.heads) sums[i / N][i % N] *= softmax.shrink[i / N];
    }
    for (int slot = team; team < teams && slot < count; slot += teams) {
      const auto value = load<N>(values + block.seen[first + slot] * g.kv * g.head_dim, g.head_dim - column);
#pragma unroll
      for (int i = 0; i < kRecallHeads * N; ++i) {
        if (i / N < block.heads) sums[i / N][i % N] += softmax.weights[i / N][slot] * value[i % N];
      }
    }
    __syncthreads();
  }

  T* output = reinterpret_cast<T*>(g.output) + block.query_offset + column;
#pragma unroll
  for (int head = 0; head < kRecallHeads; ++head) {
    if (head >= block.heads) continue;
#pragma unroll
    for (int i = 0; i < N; ++i) of_thread[i][thread] = sums[head][i];
    __syncthreads();
    if (team == 0) {
      const float factor = softmax.total[head] == 0 ? 0.0F : 1 / softmax.total[head];
      const auto result = [&](int i) {
        float sum = 0;
#pragma unroll 1
        for (int other = 0; other < teams; ++other) sum += of_thread[i][other * team_size + thread];
        return sum * factor;
      };
      if (shares.count == 1) {
        store_each<N>(output + head * g.head_dim, g.head_dim - column, result);
      } else {
        const int64_t row = share * g.batch * g.queries * g.kv * g.group + block.query_offset / g.head_dim + head;
        store_each<N>(shares.outputs + row * g.head_dim + column, g.head_dim - column, result);
        if (column == 0) shares.log_sum_exp[row] = softmax.highest[head] + logf(softmax.total[head]);
      }
    }
    __syncthreads();
  }
}

// A thread for each element of the output. A share with no slots has a log_sum_exp of minus infinity.
static __global__ void join_slot_shares(const __grid_constant__ CachedAttentionGeometry g, SlotShares shares) {
  const int64_t rows = g.batch * g.queries * g.kv * g.group;
  const int64_t row = thread_number() / g.head_dim;
  if (row >= rows) return;
  float highest = -0x1p126F;
  for (int share = 0; share < shares.count; ++share) highest = fmaxf(highest, shares.log_sum_exp[share * rows + row]);
  float sum = 0;
  float total = 0;
  for (int share = 0; share < shares.count; ++share) {
    const float weight = __expf(shares.log_sum_exp[share * rows + row] - highest);
    sum += weight * shares.outputs[share * rows * g.head_dim + thread_number()];
    total += weight;
  }
  store_word({g.output, g.dtype}, thread_number(), as_word(total == 0 ? 0 : sum / total));
}

inline void run(Queue queue, const CachedAttention& /*op*/, const KernelCall& call) {
  const CachedAttentionGeometry g = cached_attention_geometry(call);
  const int64_t rows = g.batch * g.queries * g.kv * g.group;
  SlotShares shares{static_cast<int>(cuda_slot_shares(g)), reinterpret_cast<float*>(call.workspace), nullptr};
  if (shares.count > 1) shares.log_sum_exp = shares.outputs + shares.count * rows * g.head_dim;
  with_type(g.dtype, [&]<typename T>(T) {
    if (g.head_dim > kThreads * kPack<T>) check(cudaErrorInvalidConfiguration, "attending with so wide a head");
    launch(queue, recall_slots<T>, {g.batch * g.queries * g.kv * ceil_div(g.group, kRecallHeads) * shares.count}, g,
           shares);
  });
  if (shares.count > 1) launch(queue, join_slot_shares, thread_for_each(rows * g.head_dim), g, shares);
}

}  // namespace redco::cuda::kernels
