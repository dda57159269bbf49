// TopK.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "core/device/portable_kernels.h"

namespace redco::cuda::kernels {

constexpr int kMostTopThreads = 1024;

// A block takes a row. Each thread knows the best of its own elements, and looks for its next only once that has won.
static __global__ void __launch_bounds__(kMostTopThreads) select_top(const __grid_constant__ TopKWork top) {
  Choice own = next_best(top, blockIdx.x, {INFINITY, -1}, threadIdx.x, blockDim.x);
  for (int64_t place = 0; place < top.k; ++place) {
    const float highest = across_block<Max>(own.index >= 0 ? own.value : -INFINITY);
    // A float holds an index of 24 bits exactly, so the earliest is found in two halves.
    constexpr int kLowBits = 12;
    const auto least = [](bool takes_part, int64_t number) {
      return static_cast<int64_t>(-across_block<Max>(takes_part ? -static_cast<float>(number) : -INFINITY));
    };
    const bool is_highest = own.index >= 0 && own.value == highest;
    const int64_t high = least(is_highest, own.index >> kLowBits);
    const int64_t low = least(is_highest && own.index >> kLowBits == high, own.index % (1 << kLowBits));
    if (own.index != (high << kLowBits) + low) continue;
    top.indices[blockIdx.x * top.k + place] = static_cast<int32_t>(own.index);
    if (place + 1 < top.k) own = next_best(top, blockIdx.x, own, threadIdx.x, blockDim.x);
  }
}

inline void run(Queue queue, const TopK& op, const KernelCall& call) {
  constexpr int64_t kFewestForThread = 8;
  const TopKWork top = work_items(op, call);
  launch(queue, select_top, {top.count, threads_for(ceil_div(top.choices, kFewestForThread), kMostTopThreads)}, top);
}

}  // namespace redco::cuda::kernels
