#include "core/device/cpu_workspace.h"

#include <algorithm>
#include <numeric>

#include "core/base/units.h"
#include "core/device/delta_steps.h"
#include "core/device/expert_steps.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/sparse_update.h"

namespace redco::cpu {

ProductScratch product_scratch(const Product& product) {
  const int64_t rows = std::min(round_up(product.m, kBlockRowUnit), kBlockRows);
  const int64_t depth = std::min(round_up(product.k, kMaxLanes), kBlockDepth);
  const int64_t columns = round_up(product.n, 4 * kMaxLanes);
  return {.a = product.a_transposed ? rows * depth : 0,
          .b = std::min(depth * columns, kPackedFloats),
          .sums = product.c.dtype == DType::f32 ? 0 : rows * std::min(columns, kSummedColumns)};
}

int64_t library_scratch_bytes(const Product& product, int threads) {
  constexpr int64_t kLeastTerms = int64_t{1} << 21;  // fewer do not repay the making of a primitive
  if (product.m * product.n * product.k < kLeastTerms) return 0;
  return 4 * kMiB + threads * kMiB;
}

AttentionScratch attention_scratch(const KernelCall& call, int threads) {
  const AttentionGeometry g = attention_geometry(call);
  AttentionScratch scratch{.width = round_up(g.head_dim, kMaxLanes), .wave_rows = g.batch, .parts = 1};
  scratch.tile_floats = (5 * kTileQueries + 2 * kTileKeys) * scratch.width + 3 * kTileKeys * kTileQueries;
  if (g.dtype == DType::bf16)
    scratch.tile_floats += kTileQueries * round_up(std::max(g.head_dim, kTileQueries), 2 * kMaxLanes);
  if (!call.op.is<AttentionGrad>()) return scratch;

  // All rows add to the bias's gradient, so they take turns.
  if (call.outputs.size() == 4) scratch.wave_rows = 1;
  const int64_t items = scratch.wave_rows * g.kv;
  if (items % threads != 0 && items < 4 * threads) {
    const int64_t wanted = std::min<int64_t>(threads / std::gcd<int64_t>(items, threads), ceil_div(4 * threads, items));
    scratch.parts = std::min(wanted, g.group * ceil_div(g.queries, kTileQueries));
  }
  scratch.sum_floats = 2 * g.keys * scratch.width;
  scratch.sum_count = scratch.parts == 1 ? threads : items * scratch.parts;
  return scratch;
}

int64_t cached_head_floats(int64_t head_dim) { return 2 * round_up(head_dim, kMaxLanes) + kMaxLanes; }

int64_t workspace_bytes(const KernelCall& call, int threads) {
  constexpr int64_t kFloatBytes = sizeof(float);
  if (call.op.is<Contract>()) {
    const Product product = product_of(call);
    return std::max(threads * product_scratch(product).total() * kFloatBytes, library_scratch_bytes(product, threads));
  }
  if (is_attention(call)) {
    const AttentionScratch scratch = attention_scratch(call, threads);
    return (threads * scratch.tile_floats + scratch.sum_count * scratch.sum_floats) * kFloatBytes;
  }
  if (call.op.is<CachedAttention>()) {
    const CachedAttentionGeometry g = cached_attention_geometry(call);
    return threads * g.kv * g.group * cached_head_floats(g.head_dim) * kFloatBytes;
  }
  if (is_experts(call)) return expert_steps_bytes(call, Backend::cpu) + threads * kMostProductFloats * kFloatBytes;
  if (is_delta_rule(call)) return delta_steps_bytes(call);
  if (const auto* op = call.op.get_if<DistinctIds>()) return op->table_rows * element_bytes(DType::i32);
  if (call.op.is<NormGrad>()) {
    return threads * 2 * round_up(call.inputs[2].element_count(), kMaxLanes) * kFloatBytes;
  }
  return 0;
}

int64_t library_bytes(int threads) {
  // As measured with oneDNN 2.6: 128 primitives hold 10 MiB of code, and its GEMM has each thread pack
  // up to 7 MiB in memory of oneDNN's own. Before the first step, the threads use less than that to load weights.
  constexpr int64_t kCodeBytes = 12 * kMiB;
  constexpr int64_t kThreadBytes = 8 * kMiB;
  return kCodeBytes + threads * kThreadBytes;
}

}  // namespace redco::cpu
