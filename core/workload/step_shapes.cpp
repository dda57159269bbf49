#include "core/workload/step_shapes.h"

namespace redco {

double BatchSample::mean_tokens() const {
  double tokens = 0;
  for (const std::vector<RowSize>& batch : batches) {
    for (const RowSize& row : batch) tokens += row.tokens + row.target_tokens;
  }
  return tokens / static_cast<double>(batches.size());
}

PlacedBatch place_batch(std::span<const StepShape> shapes, std::span<const RowSize> sizes) {
  for (size_t index = shapes.size(); index-- > 1;) {
    if (std::optional<Packing> packing = pack_into(sizes, shapes[index].shape)) return {index, *std::move(packing)};
  }
  return {0, one_in_each_row(sizes)};
}

}  // namespace redco
