// One plain scalar kernel for each op, in double precision: what every tuned kernel is checked against.
#pragma once

#include "core/device/kernel_call.h"
#include "core/device/kernel_ops.h"

namespace redco::reference {

// A function's value and slope.
struct Point {
  double value, slope;
};

Point evaluate(Nonlinearity function, double x);

void run(const Fill& op, const KernelCall& call);
void run(const Copy& op, const KernelCall& call);
void run(const Add& op, const KernelCall& call);
void run(const Pointwise& op, const KernelCall& call);
void run(const Random& op, const KernelCall& call);
void run(const Activation& op, const KernelCall& call);
void run(const ActivationGrad& op, const KernelCall& call);
void run(const Dropout& op, const KernelCall& call);
void run(const Rotary& op, const KernelCall& call);
void run(const Gather& op, const KernelCall& call);
void run(const CacheWrite& op, const KernelCall& call);
void run(const Update& op, const KernelCall& call);
void run(const CompactUpdate& op, const KernelCall& call);
void run(const Dequantize& op, const KernelCall& call);
void run(const DistinctIds& op, const KernelCall& call);
void run(const SparseUpdate& op, const KernelCall& call);

void run(const Reduce& op, const KernelCall& call);
void run(const Scan& op, const KernelCall& call);
void run(const TopK& op, const KernelCall& call);
void run(const Contract& op, const KernelCall& call);
void run(const Convolution& op, const KernelCall& call);
void run(const Scatter& op, const KernelCall& call);
void run(const Norm& op, const KernelCall& call);
void run(const NormGrad& op, const KernelCall& call);
void run(const SoftmaxSums& op, const KernelCall& call);
void run(const SoftmaxSumsGrad& op, const KernelCall& call);
void run(const SumSquares& op, const KernelCall& call);

void run(const Attention& op, const KernelCall& call);
void run(const AttentionGrad& op, const KernelCall& call);
void run(const CachedAttention& op, const KernelCall& call);

void run(const Experts& op, const KernelCall& call);
void run(const ExpertsGrad& op, const KernelCall& call);

void run(const DeltaRule& op, const KernelCall& call);
void run(const DeltaRuleGrad& op, const KernelCall& call);
void run(const ShortConvolution& op, const KernelCall& call);
void run(const ShortConvolutionGrad& op, const KernelCall& call);

}  // namespace redco::reference
