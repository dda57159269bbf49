#include "core/device/cuda_workspace.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/device/cuda_attention.h"
#include "core/device/delta_steps.h"
#include "core/device/expert_steps.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/short_convolution.h"
#include "core/ir/ops/fused/sparse_update.h"
#include "core/ir/ops/fused/update.h"

namespace redco {
namespace {

// Four blocks for each of an H100's 132 multiprocessors. It is the same on every GPU, and so is the order of each sum.
constexpr int64_t kFullGrid = 528;
constexpr int64_t kFloatBytes = sizeof(float);

int64_t attention_bytes(const Target& target, const KernelCall& call, bool backward) {
  const AttentionGeometry attention = attention_geometry(call);
  const int64_t tiled_bytes = tiled_layout(attention, backward).total_bytes;
  const int64_t bytes = std::max(tiled_bytes, flash_layout(attention, backward).total_bytes);
  if (!is_cudnn(cuda_attention_choice(target, call).path)) return bytes;
  const FusedProblem problem = fused_problem(target, attention, backward);
  return std::max(bytes, problem.is_ragged ? ragged_layout(problem).total_bytes : fused_workspace_bytes(problem));
}

}  // namespace

int64_t cuda_product_workspace_bytes(const Target& target, const Product& product) {
  // NVIDIA's recommended sizes. It goes on partial results when k is split, so a small output needs less.
  const int64_t recommended_bytes = target.compute_capability >= 90 ? 32 * kMiB : 4 * kMiB;
  constexpr int64_t kSplits = 16;
  return std::min(recommended_bytes,
                  kMiB + round_up(kSplits * product.batches * product.m * product.n * kFloatBytes, kBufferAlignment));
}

int64_t cuda_reduce_slices(const ReduceGeometry& geometry) {
  constexpr int64_t kColumnsPerBlock = 64;
  const int64_t blocks = geometry.outer * ceil_div(geometry.inner, kColumnsPerBlock);
  const int64_t shortest_slice = geometry.inner == 1 ? 2048 : 128;
  return std::min(ceil_div(geometry.reduced, shortest_slice), ceil_div(2 * kFullGrid, blocks));
}

int64_t cuda_norm_row_groups(int64_t rows) { return std::min(ceil_div(rows, 4), kFullGrid); }

int64_t cuda_tap_slices(const ConvolutionGeometry& geometry) {
  return std::min<int64_t>(ceil_div(geometry.x.rows, 32), 128);
}

int64_t cuda_slot_shares(const CachedAttentionGeometry& geometry) {
  const int64_t blocks = geometry.batch * geometry.queries * geometry.kv * ceil_div(geometry.group, kCudaCachedHeads);
  const int64_t slots = geometry.places - first_in_window(geometry.op, geometry.places);
  return std::clamp<int64_t>(kFullGrid / blocks, 1, ceil_div(slots, kCudaCachedSlots));
}

int64_t cuda_workspace_bytes(const Target& target, const KernelCall& call) {
  if (call.op.is<Contract>()) return cuda_product_workspace_bytes(target, product_of(call));
  if (is_attention(call)) return attention_bytes(target, call, call.op.is<AttentionGrad>());
  if (call.op.is<Reduce>()) {
    const ReduceGeometry geometry = reduce_geometry(call);
    const int64_t slices = cuda_reduce_slices(geometry);
    return slices == 1 ? 0 : geometry.outer * slices * geometry.inner * kFloatBytes;
  }
  if (call.op.is<CachedAttention>()) {
    const CachedAttentionGeometry g = cached_attention_geometry(call);
    const int64_t shares = cuda_slot_shares(g);
    return shares == 1 ? 0 : shares * g.batch * g.queries * g.kv * g.group * (g.head_dim + 1) * kFloatBytes;
  }
  if (is_experts(call)) return expert_steps_bytes(call, Backend::cuda);
  if (is_delta_rule(call)) return delta_steps_bytes(call);
  if (const auto* op = call.op.get_if<DistinctIds>()) return op->table_rows * element_bytes(DType::i32);
  if (call.op.is<ShortConvolutionGrad>())
    return cuda_tap_slices(convolution_geometry(call)) * call.outputs[0].element_count() * kFloatBytes;
  if (call.op.is<NormGrad>()) {
    const Matrix x = as_matrix(call.inputs[1]);
    return (std::ssize(call.outputs) - 1) * cuda_norm_row_groups(x.rows) * x.columns * kFloatBytes;
  }
  if (!call.op.is<SumSquares>()) return 0;
  int64_t chunks = 0;
  for (const TensorView& input : call.inputs) chunks += ceil_div(input.element_count(), kCudaSumSquaresChunk);
  return chunks * kFloatBytes;
}

}  // namespace redco
