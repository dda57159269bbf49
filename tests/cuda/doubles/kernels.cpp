// The kernels once more, for the CPU. A test program has nvcc's copy too, so this one gets another namespace.
#include "tests/cuda/doubles/cuda_on_cpu.h"

#define kernels kernels_on_cpu
#include "backends/cuda/kernels.cu"  // NOLINT(bugprone-suspicious-include)
