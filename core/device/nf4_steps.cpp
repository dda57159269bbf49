#include "core/device/nf4_steps.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {

Nf4Geometry nf4_geometry(const Dequantize& op, const KernelCall& call) {
  const TensorView& codes = call.inputs[0];
  const TensorView& scales = call.inputs[1];
  const TensorView& weight = call.outputs[0];
  Nf4Geometry g{.odd_dim = -1,
                .first_element = op.offset,
                .first_block = op.offset / kNf4Block +
                               (scales.extents.size() > 1 ? scales.extents[0].origin * scales.extents[1].size : 0),
                .first_group = op.offset / kNf4Block / kNf4Group,
                .codes = codes.as<uint8_t>(),
                .scales = scales.data,
                .group_scales = call.inputs.size() > 2 ? call.inputs[2].as<float>() : nullptr,
                .target = weight.data};
  std::ranges::copy(kNf4Levels, g.levels);
  std::ranges::copy(nf4_scale_levels(), g.scale_levels);
  for (size_t dim = 0; dim < weight.extents.size(); ++dim) {
    const Extent& extent = weight.extents[dim];
    const int64_t size = codes.extents[dim].size;
    const bool is_odd = extent.name == op.packed && extent.size % 2 != 0;
    g.first_element += extent.origin * op.strides[dim];
    if (extent.name == op.packed) {
      g.high_target = size * extent.stride;
      g.high_element = size * op.strides[dim];
    }
    const int last = g.rank - 1;
    const bool merges = last >= 0 && !is_odd && g.odd_dim != last && g.target_strides[last] == size * extent.stride &&
                        g.element_strides[last] == size * op.strides[dim];
    if (!merges) {
      ensure(g.rank < kMaxRank, "a weight in NF4 has more than {} dimensions", kMaxRank);
      g.sizes[g.rank++] = 1;
    }
    g.sizes[g.rank - 1] *= size;
    g.target_strides[g.rank - 1] = extent.stride;
    g.element_strides[g.rank - 1] = op.strides[dim];
    if (is_odd) g.odd_dim = g.rank - 1;
  }
  g.count = codes.element_count() / g.sizes[g.rank - 1] * ceil_div(g.sizes[g.rank - 1], kNf4Run);
  return g;
}

}  // namespace redco
