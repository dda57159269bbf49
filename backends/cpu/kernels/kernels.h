// The tuned kernel of each op. Each is compiled for several instruction sets, and runs the best that the processor has.
#pragma once

#include "backends/cpu/parallel.h"
#include "core/device/image_convolution.h"
#include "core/device/kernel_call.h"
#include "core/device/kernel_ops.h"
#include "core/device/portable_kernels.h"
#include "core/device/sparse_kernels.h"

namespace redco::cpu {

void run(const Fill& op, const KernelCall& call, int threads);
void run(const Copy& op, const KernelCall& call, int threads);
void run(const Gather& op, const KernelCall& call, int threads);
void run(const Scatter& op, const KernelCall& call, int threads);

void run(const Add& op, const KernelCall& call, int threads);
void run(const Pointwise& op, const KernelCall& call, int threads);
void run(const Activation& op, const KernelCall& call, int threads);
void run(const ActivationGrad& op, const KernelCall& call, int threads);
void run(const Dropout& op, const KernelCall& call, int threads);
void run(const Rotary& op, const KernelCall& call, int threads);

void run(const Reduce& op, const KernelCall& call, int threads);
void run(const Norm& op, const KernelCall& call, int threads);
void run(const NormGrad& op, const KernelCall& call, int threads);
void run(const SoftmaxSums& op, const KernelCall& call, int threads);
void run(const SoftmaxSumsGrad& op, const KernelCall& call, int threads);

void run(const SumSquares& op, const KernelCall& call, int threads);
void run(const Update& op, const KernelCall& call, int threads);
void run(const CompactUpdate& op, const KernelCall& call, int threads);
void run(const Dequantize& op, const KernelCall& call, int threads);

void run(const Contract& op, const KernelCall& call, int threads);
void run(const Attention& op, const KernelCall& call, int threads);
void run(const AttentionGrad& op, const KernelCall& call, int threads);

void run(const CacheWrite& op, const KernelCall& call, int threads);
void run(const CachedAttention& op, const KernelCall& call, int threads);

void run(const Experts& op, const KernelCall& call, int threads);
void run(const ExpertsGrad& op, const KernelCall& call, int threads);

void run(const DeltaRule& op, const KernelCall& call, int threads);
void run(const DeltaRuleGrad& op, const KernelCall& call, int threads);
void run(const ShortConvolution& op, const KernelCall& call, int threads);
void run(const ShortConvolutionGrad& op, const KernelCall& call, int threads);

template <typename Work>
void run_work(const Work& work, int threads) {
  parallel_rows(threads, work.count, work.item_size, [&](int64_t item) { run_item(work, item); });
}

inline void run(const DistinctIds& op, const KernelCall& call, int threads) {
  for (const DistinctIdsWork& pass : passes_of(op, call)) run_work(pass, threads);
}

// The ops whose items both back ends share.
template <typename PortableOp, typename = decltype(work_items(PortableOp(), KernelCall()))>
void run(const PortableOp& op, const KernelCall& call, int threads) {
  run_work(work_items(op, call), threads);
}

}  // namespace redco::cpu

// Defines `run` for an op, from the function called `name` in each instruction set's namespace.
#define REDCO_EXPORT_KERNEL(Op, name) \
  HWY_EXPORT(name);                   \
  void run(const Op& op, const KernelCall& call, int threads) { HWY_DYNAMIC_DISPATCH(name)(op, call, threads); }
