// The ops that every back end has a kernel for.
#pragma once

#include <string>
#include <vector>

#include "core/ir/op.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/fused/convolution.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/fused/delta_rule.h"
#include "core/ir/ops/fused/dequantize.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/experts.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/rotary.h"
#include "core/ir/ops/fused/short_convolution.h"
#include "core/ir/ops/fused/sparse_update.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/pointwise.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"

namespace redco {

[[noreturn]] void fail_without_kernel(const Op& op);

template <typename... Ops>
struct OpList {
  static bool has(const Op& op) { return (op.is<Ops>() || ...); }
  static std::vector<std::string> names() { return {std::string(Ops::kName)...}; }

  // Calls `visitor` with the op's own struct.
  template <typename Visitor>
  static void visit(const Op& op, const Visitor& visitor) {
    const bool is_listed = ((op.is<Ops>() && (visitor(op.get<Ops>()), true)) || ...);
    if (!is_listed) fail_without_kernel(op);
  }
};

using KernelOps = OpList<Fill, Copy, Add, Pointwise, Reduce, Contract, Gather, Scatter, Scan, TopK, Random,  //
                         Activation, ActivationGrad, Norm, NormGrad, Rotary, Dropout, Attention, AttentionGrad,
                         SoftmaxSums, SoftmaxSumsGrad, SumSquares, Update, CacheWrite, CachedAttention, Experts,
                         ExpertsGrad, DeltaRule, DeltaRuleGrad, ShortConvolution, ShortConvolutionGrad, Dequantize,
                         CompactUpdate, DistinctIds, SparseUpdate, Convolution>;

}  // namespace redco
