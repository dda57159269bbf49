// Which GPU a rank takes.
#pragma once

#include "backends/cuda/cuda_device.h"

namespace redco::cuda {

// With this variable set, ranks take the visible GPUs in turn, even if several then share one. It is for testing.
constexpr const char* kShareGpuVariable = "REDCO_SHARE_GPU";

struct ChosenGpu {
  int index;
  GpuInfo info;
};

// Throws if the rank has no GPU that it can use.
ChosenGpu choose_gpu(int host_rank, int host_size);

}  // namespace redco::cuda
