// Norm and NormGrad.
//
// A thread owns one pack of columns and walks down a group of rows, so its weights and their gradients stay in
// registers, and each tensor crosses the memory bus once. A row wider than a block is shared between several, and each
// of those reads the others' parts from the cache for the row's statistics. That costs registers, so it is a
// version of its own, `kSplit`.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"

namespace redco::cuda::kernels {

constexpr int kNormThreads = 512;

struct NormShard {
  Norm op;
  Rows rows;
  int parts;       // blocks across a row
  int row_groups;  // blocks down the rows
  const float* weight;
};

// The first column of this thread's pack in the part that lies `distance` after its own.
__device__ inline int64_t norm_column(const NormShard& shard, int distance) {
  return ((blockIdx.x + distance) % shard.parts * blockDim.x + threadIdx.x) * kWidePack;
}

// Calls visit(pack, column) on this thread's pack in each part of a row. `own` is the first of them, already loaded.
template <bool kSplit, typename T, typename Visit>
__device__ void for_each_part(const NormShard& shard, const T* row, Pack<T, kWidePack> own, int64_t column,
                              Visit visit) {
  visit(own, column, /*is_own=*/true);
#pragma unroll 1
  for (int distance = 1; kSplit && distance < shard.parts; ++distance) {
    const int64_t other = norm_column(shard, distance);
    visit(load<kWidePack>(row + other, shard.rows.width - other), other, /*is_own=*/false);
  }
}

// A pass of its own, since the mean of the squares less the square of the mean would lose a small variance.
template <bool kSplit, typename T>
__device__ float row_center(const NormShard& shard, const T* row, Pack<T, kWidePack> own, int64_t column) {
  if (!shard.op.centered) return 0;
  float total = 0;
  for_each_part<kSplit>(shard, row, own, column, [&](const auto& pack, int64_t /*column*/, bool /*is_own*/) {
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) total += pack[i];
  });
  return across_block<Sum>(total) / static_cast<float>(shard.rows.width);
}

template <typename T, bool kSplit>
__global__ void __launch_bounds__(kNormThreads) norm(NormShard shard, const T* x, const float* bias, T* y) {
  constexpr int N = kWidePack;
  const int64_t width = shard.rows.width;
  const int64_t column = norm_column(shard, 0);
  const int valid = valid_count<N>(width - column);
  const auto weights = load<N>(shard.weight + column, valid);
  const auto biases = load_optional<N>(bias, column, valid);

  int64_t row = blockIdx.x / shard.parts;
  auto next = load<N>(x + row * width + column, valid);
  for (; row < shard.rows.count; row += shard.row_groups) {
    // The next row travels while the barriers hold up this one.
    const auto xs = next;
    const int64_t next_row = row + shard.row_groups;
    if (next_row < shard.rows.count) next = load<N>(x + next_row * width + column, valid);

    const float center = row_center<kSplit>(shard, x + row * width, xs, column);
    float squares = 0;
    for_each_part<kSplit>(shard, x + row * width, xs, column, [&](const auto& pack, int64_t at, bool /*is_own*/) {
      const int present = valid_count<N>(width - at);
#pragma unroll
      for (int i = 0; i < N; ++i) squares += i < present ? (pack[i] - center) * (pack[i] - center) : 0;
    });
    const float scale = rsqrtf(across_block<Sum>(squares) / static_cast<float>(width) + shard.op.epsilon);
    store_each<N>(y + row * width + column, valid,
                  [&](int i) { return (xs[i] - center) * scale * weights[i] + biases[i]; });
  }
}

template <typename T>
struct NormGradRow {
  Pack<T, kWidePack> xs, dys, old;
};

// `dweights` and `dbiases` get one row for each group of rows, unless they are null.
template <typename T, bool kSplit>
__global__ void __launch_bounds__(kNormThreads)
    norm_grad(NormShard shard, const T* dy, const T* x, T* dx, bool accumulate, float* dweights, float* dbiases) {
  constexpr int N = kWidePack;
  const int64_t width = shard.rows.width;
  const float share = 1 / static_cast<float>(width);
  const int64_t column = norm_column(shard, 0);
  const int valid = valid_count<N>(width - column);
  const int64_t group = blockIdx.x / shard.parts;
  const auto weights = load<N>(shard.weight + column, valid);
  float dweight[N] = {};
  float dbias[N] = {};
  const auto load_row = [&](int64_t row) -> NormGradRow<T> {
    const int64_t at = row * width + column;
    const int left = row < shard.rows.count ? valid : 0;
    return {load<N>(x + at, left), load<N>(dy + at, left), load_optional<N>(accumulate ? dx : nullptr, at, left)};
  };

  // As in the forward pass, the next row travels early, but a split row leaves no registers for that.
  NormGradRow<T> next = kSplit ? NormGradRow<T>{} : load_row(group);
  for (int64_t row = group; row < shard.rows.count; row += shard.row_groups) {
    const int64_t start = row * width;
    const NormGradRow<T> own = kSplit ? load_row(row) : next;
    if (!kSplit) next = load_row(row + shard.row_groups);

    const float center = row_center<kSplit>(shard, x + start, own.xs, column);
    // With d = x - center and g = dy * weight: the sums of d * d, g and g * d.
    float sums[3] = {};
    for_each_part<kSplit>(shard, x + start, own.xs, column, [&](const auto& pack, int64_t at, bool is_own) {
      const int present = valid_count<N>(width - at);
      const auto part_dys = is_own ? own.dys : load<N>(dy + start + at, present);
      const auto part_weights = is_own ? weights : load<N>(shard.weight + at, present);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float d = i < present ? pack[i] - center : 0;
        const float g = part_dys[i] * part_weights[i];
        sums[0] += d * d;
        sums[1] += g;
        sums[2] += g * d;
      }
    });
    across_block<Sum>(sums);
    const float scale = rsqrtf(sums[0] * share + shard.op.epsilon);
    const float mean_g = shard.op.centered ? sums[1] * share : 0;
    const float along_x = sums[2] * share * scale;
    store_each<N>(dx + start + column, valid, [&](int i) {
      const float normal = (own.xs[i] - center) * scale;
      dweight[i] += own.dys[i] * normal;
      dbias[i] += own.dys[i];
      return own.old[i] + (own.dys[i] * weights[i] - mean_g - normal * along_x) * scale;
    });
  }
  if (dweights != nullptr) store(dweights + group * width + column, valid, dweight);
  if (dbiases != nullptr) store(dbiases + group * width + column, valid, dbias);
}

struct NormLaunch {
  NormShard shard;
  Grid grid;
};

inline NormLaunch norm_launch(const Norm& op, const Matrix& x, const TensorView& weight, int64_t row_groups) {
  const int64_t packs = ceil_div(x.columns, kWidePack);
  const int64_t parts = ceil_div(packs, kNormThreads);
  return {{op, {x.rows, x.columns}, static_cast<int>(parts), static_cast<int>(row_groups), weight.as<float>()},
          {parts * row_groups, threads_for(ceil_div(packs, parts), kNormThreads)}};
}

inline void run(Queue queue, const Norm& op, const KernelCall& call) {
  constexpr int64_t kRowsPerBlock = 4;
  const Matrix x = as_matrix(call.inputs[0]);
  const NormLaunch plan = norm_launch(op, x, call.inputs[1], ceil_div(x.rows, kRowsPerBlock));
  with_type(x.dtype, [&]<typename T>(T) {
    launch(queue, plan.shard.parts > 1 ? norm<T, true> : norm<T, false>, plan.grid, plan.shard, call.inputs[0].as<T>(),
           optional_operand<float>(call.inputs, 2), call.outputs[0].as<T>());
  });
}

inline void run(Queue queue, const NormGrad& op, const KernelCall& call) {
  const Matrix x = as_matrix(call.inputs[1]);
  const int64_t groups = cuda_norm_row_groups(x.rows);
  const NormLaunch plan = norm_launch(op.norm, x, call.inputs[2], groups);
  const auto partials = [&](size_t output) {
    return output < call.outputs.size() ? reinterpret_cast<float*>(call.workspace) + (output - 1) * groups * x.columns
                                        : nullptr;
  };
  with_type(x.dtype, [&]<typename T>(T) {
    launch(queue, plan.shard.parts > 1 ? norm_grad<T, true> : norm_grad<T, false>, plan.grid, plan.shard,
           call.inputs[0].as<T>(), call.inputs[1].as<T>(), call.outputs[0].as<T>(), call.outputs[0].accumulate,
           partials(1), partials(2));
  });
  for (size_t output = 1; output < call.outputs.size(); ++output) {
    combine_partials<Sum>(queue, partials(output), groups, x.columns, call.outputs[output]);
  }
}

}  // namespace redco::cuda::kernels
