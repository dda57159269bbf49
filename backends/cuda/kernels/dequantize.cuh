// Dequantize. A thread reads one vector of codes, and writes both runs of elements that it holds.
#pragma once

#include "backends/cuda/kernels/pack.cuh"
#include "core/device/nf4_steps.h"

namespace redco::cuda::kernels {

template <typename T>
__global__ void widen_codes(const __grid_constant__ Nf4Geometry g) {
  // A warp's lanes want different levels, which constant memory would serve one after another.
  __shared__ float levels[16];
  if (threadIdx.x < 16) levels[threadIdx.x] = g.levels[threadIdx.x];
  __syncthreads();
  if (thread_number() >= g.count) return;
  const Nf4Run run = nf4_run(g, thread_number());
  const uint8_t* const codes = g.codes + run.code;
  Pack<int32_t> bytes{};
  if (run.low_count == kNf4Run && is_vector_aligned(codes)) {
    bytes = load<kPack<int32_t>>(reinterpret_cast<const int32_t*>(codes), kPack<int32_t>);
  } else {
#pragma unroll
    for (int i = 0; i < kNf4Run; ++i) bytes.words[i / 4] |= i < run.low_count ? uint32_t{codes[i]} << (8 * (i % 4)) : 0;
  }
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const int count = half == 0 ? run.low_count : run.high_count;
    if (count == 0) return;
    const int64_t element = run.element + half * g.high_element;
    const bool is_uniform = lies_in_one_block(g, element, count);
    const float common = nf4_scale(g, element);
    store_each<kNf4Run>(reinterpret_cast<T*>(g.target) + run.target + half * g.high_target, count, [&](int i) {
      const float scale = is_uniform || i >= count ? common : nf4_scale(g, element + i * g.element_strides[g.rank - 1]);
      return levels[(bytes.words[i / 4] >> (8 * (i % 4) + 4 * half)) & 15] * scale;
    });
  }
}

inline void run(Queue queue, const Dequantize& op, const KernelCall& call) {
  const Nf4Geometry g = nf4_geometry(op, call);
  with_type(call.outputs[0].dtype, [&]<typename T>(T) { launch(queue, widen_codes<T>, thread_for_each(g.count), g); });
}

}  // namespace redco::cuda::kernels
