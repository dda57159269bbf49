#include "core/device/compact_update_geometry.h"

#include <span>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {

CompactUpdateGeometry compact_update_geometry(const CompactUpdate& op, const KernelCall& call) {
  const std::span tensors = std::span(call.inputs).subspan(Update::kScalarCount);
  const auto data_of = [&](size_t index) { return index < tensors.size() ? tensors[index].data : nullptr; };
  const Update& update = op.update;
  CompactUpdateGeometry g{.rate = call.inputs[0].as<float>(),
                          .step = call.inputs[1].as<int32_t>(),
                          .gradient_factor = call.inputs[2].as<float>(),
                          .beta1 = static_cast<float>(update.beta1),
                          .one_less_beta1 = static_cast<float>(1 - update.beta1),
                          .log_beta1 = static_cast<float>(std::log(update.beta1)),
                          .beta2 = static_cast<float>(update.beta2),
                          .one_less_beta2 = static_cast<float>(1 - update.beta2),
                          .log_beta2 = static_cast<float>(std::log(update.beta2)),
                          .epsilon = update.epsilon,
                          .weight_decay = update.weight_decay,
                          .key = op.key,
                          .gradient = tensors[0].as<float>(),
                          .parameter = {tensors[1].data, tensors[1].dtype},
                          .first = data_of(2),
                          .second = data_of(3),
                          .first_scales = reinterpret_cast<float*>(data_of(4)),
                          .second_scales = reinterpret_cast<float*>(data_of(5))};
  ensure(op.strides.size() <= kMaxRank, "a parameter has more than {} dimensions", kMaxRank);
  for (const Extent& extent : tensors[0].extents) {
    g.sizes[g.rank] = extent.size;
    const int64_t stride = g.strides[g.rank] = op.strides[g.rank];
    ++g.rank;
    g.origin += extent.origin * stride;
    if (extent.name != op.dim) continue;
    const int64_t blocks = ceil_div(extent.size, CompactUpdate::kBlock);
    g.length = extent.size * extent.stride;
    g.width = blocks * extent.stride;
    g.lines = tensors[0].element_count() / g.length;
    g.block_stride = blocks * stride;
  }
  return g;
}

}  // namespace redco
