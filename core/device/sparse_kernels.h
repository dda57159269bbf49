// The kernels of a large table's update, as items that either back end runs side by side.
#pragma once

#include <array>
#include <atomic>
#include <cmath>

#include "core/base/portable.h"
#include "core/device/kernel_call.h"
#include "core/ir/ops/fused/sparse_update.h"

namespace redco {

// An item is an id. The workspace has a word for each of the table's rows, of which only those of the ids are touched.
struct DistinctIdsWork {
  enum class Pass : uint8_t { clear, claim, read };

  int64_t count, item_size, table_rows;
  Pass pass;
  const int32_t* ids;
  int32_t *earliest, *first, *distinct;
};
std::array<DistinctIdsWork, 3> passes_of(const DistinctIds& op, const KernelCall& call);

// The least slot wins in any order, so the result repeats.
REDCO_PORTABLE void run_item(const DistinctIdsWork& work, int64_t item) {
  const int32_t id = work.ids[item];
  const auto slot = static_cast<int32_t>(item);
  const bool is_inside = id >= 0 && id < work.table_rows;
  if (work.pass == DistinctIdsWork::Pass::read) {
    work.first[item] = is_inside ? work.earliest[id] : -1;
    work.distinct[item] = work.first[item] == slot ? id : -1;
    return;
  }
  if (!is_inside) return;
#ifdef __CUDA_ARCH__
  work.pass == DistinctIdsWork::Pass::clear ? atomicExch(&work.earliest[id], slot)
                                            : atomicMin(&work.earliest[id], slot);
#else
  const std::atomic_ref<int32_t> earliest(work.earliest[id]);
  if (work.pass == DistinctIdsWork::Pass::clear) return earliest.store(slot, std::memory_order_relaxed);
  for (int32_t seen = earliest.load(); slot < seen && !earliest.compare_exchange_weak(seen, slot);) {
  }
#endif
}

// An item is a few features of one slot.
struct SparseUpdateWork {
  static constexpr int64_t item_size = 4;

  int64_t count, width, first_row, rows;
  const float *learning_rate, *factor, *gradients;
  const int32_t* ids;
  float *table, *sums;  // the second may be null
};
SparseUpdateWork work_items(const SparseUpdate& op, const KernelCall& call);

REDCO_PORTABLE void run_item(const SparseUpdateWork& work, int64_t item) {
  constexpr int64_t kSize = SparseUpdateWork::item_size;
  const int64_t items_in_row = (work.width + kSize - 1) / kSize;
  const int64_t slot = item / items_in_row;
  const int64_t row = work.ids[slot] - work.first_row;
  if (row < 0 || row >= work.rows || std::isnan(*work.factor)) return;
  const int64_t first = item % items_in_row * kSize;
  for (int64_t feature = first; feature < first + kSize && feature < work.width; ++feature) {
    const int64_t at = row * work.width + feature;
    float direction = work.gradients[slot * work.width + feature] * *work.factor;
    if (work.sums != nullptr) {
      work.sums[at] += direction * direction;
      direction /= sqrtf(work.sums[at]) + SparseUpdate::kAdagradEpsilon;
    }
    work.table[at] -= *work.learning_rate * direction;
  }
}

}  // namespace redco
