// Which GPU a rank takes.
#pragma once

#include "backends/cuda/cuda_device.h"

namespace redco::cuda {

struct ChosenGpu {
  int index;
  GpuInfo info;
};

// Throws if the rank has no GPU that it can use.
ChosenGpu choose_gpu(int host_rank, int host_size);

}  // namespace redco::cuda
