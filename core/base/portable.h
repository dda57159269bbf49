// Marks the inline functions that GPU kernels share with the host.
#pragma once

#ifdef __CUDACC__
#define REDCO_PORTABLE __host__ __device__ inline
#else
#define REDCO_PORTABLE inline
#endif
