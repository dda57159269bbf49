#include "core/device/sparse_kernels.h"

#include "core/base/units.h"

namespace redco {

std::array<DistinctIdsWork, 3> passes_of(const DistinctIds& op, const KernelCall& call) {
  const auto of_pass = [&](DistinctIdsWork::Pass pass) {
    constexpr int64_t kCostOfMiss = 16;
    return DistinctIdsWork{call.inputs[0].element_count(),
                           kCostOfMiss,
                           op.table_rows,
                           pass,
                           call.inputs[0].as<int32_t>(),
                           reinterpret_cast<int32_t*>(call.workspace),
                           call.outputs[0].as<int32_t>(),
                           call.outputs[1].as<int32_t>()};
  };
  using enum DistinctIdsWork::Pass;
  return {of_pass(clear), of_pass(claim), of_pass(read)};
}

SparseUpdateWork work_items(const SparseUpdate& /*op*/, const KernelCall& call) {
  const TensorView& table = call.inputs[4];
  const int64_t width = table.element_count() / table.extents[0].size;
  return {.count = call.inputs[3].element_count() * ceil_div(width, SparseUpdateWork::item_size),
          .width = width,
          .first_row = table.extents[0].origin,
          .rows = table.extents[0].size,
          .learning_rate = call.inputs[0].as<float>(),
          .factor = call.inputs[1].as<float>(),
          .gradients = call.inputs[2].as<float>(),
          .ids = call.inputs[3].as<int32_t>(),
          .table = table.as<float>(),
          .sums = call.inputs.size() > 5 ? call.inputs[5].as<float>() : nullptr};
}

}  // namespace redco
