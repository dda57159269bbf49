// Add, Dropout and Rotary.
#pragma once

#include "backends/cuda/kernels/pack.cuh"

namespace redco::cuda::kernels {

// `b` has one row.
template <typename T>
__global__ void add(Rows rows, const T* a, const T* b, T* y) {
  constexpr int N = kPack<T>;
  const Place place = place_in<N>(rows);
  const int64_t at = place.row * rows.width + place.column;
  const auto first = load<N>(a + at, place.left);
  const auto second = load<N>(b + place.column, place.left);
  store_each<N>(y + at, place.left, [&](int i) { return first[i] + second[i]; });
}

inline void run(Queue queue, const Add& /*op*/, const KernelCall& call) {
  const int64_t width = call.inputs[1].element_count();
  const Rows rows{call.outputs[0].element_count() / width, width};
  with_type(call.outputs[0].dtype, [&]<typename T>(T) {
    launch(queue, add<T>, thread_for_each_pack<kPack<T>>(rows), rows, call.inputs[0].as<T>(), call.inputs[1].as<T>(),
           call.outputs[0].as<T>());
  });
}

struct DropoutShard {
  Rows rows;
  RowKeys keys;
  int64_t first_column;
  uint32_t threshold;
  float scale;
};

// A row's key costs as much as a pack's bits, so a warp takes this many packs of one row for each lane.
constexpr int kDropoutPacks = 4;

template <typename T>
__global__ void dropout(const __grid_constant__ DropoutShard shard, int64_t warps_per_row, const T* x,
                        const T* residual, T* y) {
  constexpr int N = kPack<T>;
  const int64_t row = warp_number() / warps_per_row;
  if (row >= shard.rows.count) return;
  const int64_t first = ((warp_number() - row * warps_per_row) * kDropoutPacks * kWarp + lane_number()) * N;
  const int64_t at = row * shard.rows.width + first;
  const int64_t left = shard.rows.width - first;
  Pack<T> packs[kDropoutPacks];
  Pack<T> residuals[kDropoutPacks];
#pragma unroll
  for (int turn = 0; turn < kDropoutPacks; ++turn) {
    packs[turn] = load<N>(x + at + turn * kWarp * N, left - turn * kWarp * N);
    residuals[turn] = load_optional<N>(residual, at + turn * kWarp * N, left - turn * kWarp * N);
  }
  const uint64_t key = row_key(shard.keys, row);
#pragma unroll
  for (int turn = 0; turn < kDropoutPacks; ++turn) {
    const int step = turn * kWarp * N;
    if (step >= left) return;
    const auto column = static_cast<uint32_t>(shard.first_column + first + step);
    store_each<N>(y + at + step, left - step, [&](int i) {
      return residuals[turn][i] +
             (random_bits(key, column + i) >= shard.threshold ? packs[turn][i] * shard.scale : 0.0F);
    });
  }
}

inline void run(Queue queue, const Dropout& op, const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  const Matrix matrix = as_matrix(x);
  const DropoutShard shard{.rows = {matrix.rows, matrix.columns},
                           .keys = row_keys(x, call.inputs[1], op.site),
                           .first_column = x.extents.back().origin,
                           .threshold = drop_threshold(op.probability),
                           .scale = 1 / (1 - op.probability)};
  with_type(x.dtype, [&]<typename T>(T) {
    const int64_t warps_per_row = ceil_div(matrix.columns, kDropoutPacks * kWarp * kPack<T>);
    launch(queue, dropout<T>, warp_for_each(matrix.rows * warps_per_row), shard, warps_per_row, x.as<T>(),
           optional_operand<T>(call.inputs, 2), call.outputs[0].as<T>());
  });
}

struct RotaryShard {
  int64_t heads;  // of all tokens
  int64_t heads_per_token, head_dim, pairs;
  const int32_t* positions;
  const float* table;
  Rotary op;
};

// The threads of one head: one for each pack of pairs, then one for each pack of the features that pass through.
template <int N>
REDCO_PORTABLE int64_t rotary_threads(const RotaryShard& shard) {
  return ceil_div(shard.pairs, N) + ceil_div(shard.head_dim - 2 * shard.pairs, N);
}

template <typename T>
__global__ void rotary(RotaryShard shard, const T* x, T* y) {
  constexpr int N = kPack<T>;
  const int64_t head = thread_number() / rotary_threads<N>(shard);
  if (head >= shard.heads) return;
  x += head * shard.head_dim;
  y += head * shard.head_dim;
  const int64_t pair = (thread_number() - head * rotary_threads<N>(shard)) * N;
  const int64_t left = shard.pairs - pair;
  if (left <= 0) {
    const int64_t at = 2 * shard.pairs + pair - round_up(shard.pairs, N);
    const auto rest = load<N>(x + at, shard.head_dim - at);
    store_each<N>(y + at, shard.head_dim - at, [&](int i) { return rest[i]; });
    return;
  }

  // N pairs lie in two packs: side by side when interleaved, and otherwise one in each half of the head.
  const bool interleaved = shard.op.interleaved;
  const int64_t low_at = interleaved ? 2 * pair : pair;
  const int64_t high_at = interleaved ? low_at + N : pair + shard.pairs;
  const int64_t low_left = interleaved ? 2 * left : left;
  const int64_t high_left = interleaved ? low_left - N : left;
  const auto low = load<N>(x + low_at, low_left);
  const auto high = load<N>(x + high_at, high_left);
  const float* angles = shard.table + shard.positions[head / shard.heads_per_token] * 2 * shard.pairs + pair;
  const auto cosines = load<N>(angles, left);
  const auto sines = load<N>(angles + shard.pairs, left);
  const float sign = shard.op.inverse ? -1.0F : 1.0F;

  // Element i of the two packs together, whose partner in pair `angle` is element `other`.
  const auto element = [&](int i) { return i < N ? low[i % N] : high[i % N]; };
  const auto turned = [&](int i, int other, int angle) {
    return element(i) * cosines[angle] + (i < other ? -sign : sign) * element(other) * sines[angle];
  };
  const auto result = [&](int i) { return interleaved ? turned(i, i ^ 1, i / 2) : turned(i, i ^ N, i % N); };
  store_each<N>(y + low_at, low_left, result);
  store_each<N>(y + high_at, high_left, [&](int i) { return result(N + i); });
}

inline void run(Queue queue, const Rotary& op, const KernelCall& call) {
  const Matrix x = as_matrix(call.inputs[0]);
  const RotaryShard shard{.heads = x.rows,
                          .heads_per_token = x.rows / call.inputs[1].element_count(),
                          .head_dim = x.columns,
                          .pairs = call.inputs[2].extents.back().size,
                          .positions = call.inputs[1].as<int32_t>(),
                          .table = call.inputs[2].as<float>(),
                          .op = op};
  with_type(x.dtype, [&]<typename T>(T) {
    launch(queue, rotary<T>, thread_for_each(shard.heads * rotary_threads<kPack<T>>(shard)), shard,
           call.inputs[0].as<T>(), call.outputs[0].as<T>());
  });
}

}  // namespace redco::cuda::kernels
