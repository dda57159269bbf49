// SumSquares and Update. One launch covers many tensors, listed in its parameters, with a block for each chunk of each.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"

namespace redco::cuda::kernels {

// An entry is `kOperands` tensors of one size.
template <int kOperands>
struct TensorList {
  static constexpr int kCapacity = 64;
  int size;
  int first_blocks[kCapacity];
  int64_t counts[kCapacity];
  float* data[kCapacity][kOperands];
};

struct Chunk {
  int entry;
  int64_t first, length;
};

template <int kOperands>
__device__ Chunk own_chunk(const TensorList<kOperands>& list, int64_t chunk_length) {
  int entry = 0;
  for (int step = list.kCapacity / 2; step > 0; step /= 2) {
    if (entry + step < list.size && list.first_blocks[entry + step] <= static_cast<int>(blockIdx.x)) entry += step;
  }
  const int64_t first = (blockIdx.x - list.first_blocks[entry]) * chunk_length;
  return {entry, first, min(chunk_length, list.counts[entry] - first)};
}

// Calls run(list, blocks) until all of `tensors` have been listed, `operands` to an entry.
template <int kOperands, typename Run>
void for_each_list(const TensorView* tensors, const TensorView* end, int operands, int64_t chunk_length, Run run) {
  while (tensors != end) {
    TensorList<kOperands> list{};
    int64_t blocks = 0;
    for (; tensors != end && list.size < list.kCapacity; tensors += operands, ++list.size) {
      list.first_blocks[list.size] = static_cast<int>(blocks);
      list.counts[list.size] = tensors->element_count();
      for (int operand = 0; operand < operands; ++operand) list.data[list.size][operand] = tensors[operand].as<float>();
      blocks += ceil_div(list.counts[list.size], chunk_length);
    }
    run(list, blocks);
  }
}

static __global__ void sum_chunk_squares(const __grid_constant__ TensorList<1> list, float* partials) {
  const Chunk chunk = own_chunk(list, kCudaSumSquaresChunk);
  float total = 0;
  for_each_in_row(list.data[chunk.entry][0] + chunk.first, chunk.length, 0, [&](float x) { total += x * x; });
  total = across_block<Sum>(total);
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

inline void run(Queue queue, const SumSquares& /*op*/, const KernelCall& call) {
  auto* partials = reinterpret_cast<float*>(call.workspace);
  int64_t count = 0;
  for_each_list<1>(call.inputs.data(), call.inputs.data() + call.inputs.size(), 1, kCudaSumSquaresChunk,
                   [&](const TensorList<1>& list, int64_t blocks) {
                     launch(queue, sum_chunk_squares, {blocks}, list, partials + count);
                     count += blocks;
                   });
  combine_partials<Sum>(queue, partials, count, 1, call.outputs[0]);
}

// What is worked out from a beta in double precision.
struct Decay {
  float kept, taken, logarithm;

  // 1 - beta^step, without losing digits when beta is near 1.
  __device__ float correction(float step) const { return -expm1f(step * logarithm); }
};

inline Decay decay_of(double beta) {
  return {static_cast<float>(beta), static_cast<float>(1 - beta), static_cast<float>(std::log(beta))};
}

struct UpdateScalars {
  const float* rate;
  const int32_t* step;
  const float* gradient_factor;
  Decay first, second;
  float epsilon, weight_decay;
};

constexpr int64_t kUpdateChunk = 4 * kThreads * kPack<float>;

template <bool kAdam>
__global__ void update(const __grid_constant__ TensorList<4> list, UpdateScalars scalars) {
  constexpr int N = kPack<float>;
  const float factor = *scalars.gradient_factor;
  if (isnan(factor)) return;
  const float rate = *scalars.rate;
  const auto step = static_cast<float>(*scalars.step);
  const float first_scale = 1 / scalars.first.correction(step);
  const float second_scale = 1 / scalars.second.correction(step);
  const Chunk chunk = own_chunk(list, kUpdateChunk);
  const auto& [gradient, parameter, first_moment, second_moment] = list.data[chunk.entry];

  const int64_t end = chunk.first + chunk.length;
  for (int64_t at = chunk.first + threadIdx.x * N; at < end; at += kThreads * N) {
    const auto gradients = load<N>(gradient + at, end - at);
    const auto parameters = load<N>(parameter + at, end - at);
    float directions[N];
#pragma unroll
    for (int i = 0; i < N; ++i) directions[i] = gradients[i] * factor;
    if constexpr (kAdam) {
      const auto old_firsts = load<N>(first_moment + at, end - at);
      const auto old_seconds = load<N>(second_moment + at, end - at);
      float firsts[N];
      float seconds[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        firsts[i] = scalars.first.kept * old_firsts[i] + scalars.first.taken * directions[i];
        seconds[i] = scalars.second.kept * old_seconds[i] + scalars.second.taken * directions[i] * directions[i];
        directions[i] = firsts[i] * first_scale / (sqrtf(seconds[i] * second_scale) + scalars.epsilon);
      }
      store(first_moment + at, end - at, firsts);
      store(second_moment + at, end - at, seconds);
    }
    store_each<N>(parameter + at, end - at,
                  [&](int i) { return parameters[i] - rate * (directions[i] + scalars.weight_decay * parameters[i]); });
  }
}

inline void run(Queue queue, const Update& op, const KernelCall& call) {
  const std::vector<TensorView>& inputs = call.inputs;
  const UpdateScalars scalars{.rate = inputs[0].as<float>(),
                              .step = inputs[1].as<int32_t>(),
                              .gradient_factor = inputs[2].as<float>(),
                              .first = decay_of(op.beta1),
                              .second = decay_of(op.beta2),
                              .epsilon = op.epsilon,
                              .weight_decay = op.weight_decay};
  for_each_list<4>(inputs.data() + Update::kScalarCount, inputs.data() + inputs.size(), op.inputs_per_tensor(),
                   kUpdateChunk, [&](const TensorList<4>& list, int64_t blocks) {
                     launch(queue, op.rule == Update::Rule::adamw ? update<true> : update<false>, {blocks}, list,
                            scalars);
                   });
}

}  // namespace redco::cuda::kernels
