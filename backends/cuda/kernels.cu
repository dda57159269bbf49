// The one file that nvcc compiles.
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/cache.cuh"
#include "backends/cuda/kernels/compact_update.cuh"
#include "backends/cuda/kernels/cross_entropy.cuh"
#include "backends/cuda/kernels/dequantize.cuh"
#include "backends/cuda/kernels/elementwise.cuh"
#include "backends/cuda/kernels/experts.cuh"
#include "backends/cuda/kernels/flash_attention.cuh"
#include "backends/cuda/kernels/gather.cuh"
#include "backends/cuda/kernels/linear_attention.cuh"
#include "backends/cuda/kernels/movement.cuh"
#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/portable.cuh"
#include "backends/cuda/kernels/product.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/segments.cuh"
#include "backends/cuda/kernels/top_k.cuh"
#include "backends/cuda/kernels/update.cuh"

namespace redco::cuda::kernels {
namespace {

template <typename Op>
constexpr bool kIsLibraryOp =
    std::is_same_v<Op, Contract> || std::is_same_v<Op, Attention> || std::is_same_v<Op, AttentionGrad>;

void run_any(Queue queue, const KernelCall& call) {
  KernelOps::visit(call.op, [&]<typename Op>(const Op& op) {
    if constexpr (kIsLibraryOp<Op>) {
      check(cudaErrorInvalidDeviceFunction, "looking for a kernel");
    } else {
      run(queue, op, call);
    }
  });
}

}  // namespace

Kernels table() { return {run_any, multiply, softmax, softmax_grad, list_segments, flash_attention}; }

}  // namespace redco::cuda::kernels
