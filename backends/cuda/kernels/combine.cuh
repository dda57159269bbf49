// Sums and maxima across the threads of a warp or a block, in a fixed order. Every thread takes part and gets the
// result.
#pragma once

#include "backends/cuda/kernels/launch.cuh"

namespace redco::cuda::kernels {

constexpr unsigned kAllLanes = 0xffffffffU;

struct Sum {
  static constexpr float kIdentity = 0;
  __device__ static float of(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float kIdentity = -INFINITY;
  __device__ static float of(float a, float b) { return fmaxf(a, b); }
};

template <typename Combine>
__device__ float across_warp(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = Combine::of(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Several at once, for the price of one pair of barriers. The block is a whole number of warps.
template <typename Combine, int N>
__device__ void across_block(float (&values)[N]) {
  __shared__ float of_warp[N][kWarp];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] = across_warp<Combine>(values[i]);
    if (lane_number() == 0) of_warp[i][threadIdx.x / kWarp] = values[i];
  }
  __syncthreads();
  const bool has_warp = lane_number() < static_cast<int>(blockDim.x) / kWarp;
#pragma unroll
  for (int i = 0; i < N; ++i)
    values[i] = across_warp<Combine>(has_warp ? of_warp[i][lane_number()] : Combine::kIdentity);
  __syncthreads();  // before the next call writes over them
}

template <typename Combine>
__device__ float across_block(float value) {
  float values[] = {value};
  across_block<Combine>(values);
  return values[0];
}

// Whole warps, enough for `items` if `most` allows.
inline int threads_for(int64_t items, int most) {
  return static_cast<int>(items < most ? round_up(items, kWarp) : most);
}

}  // namespace redco::cuda::kernels
