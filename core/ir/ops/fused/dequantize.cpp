#include "core/ir/ops/fused/dequantize.h"

#include "core/base/nf4.h"
#include "core/base/units.h"

namespace redco {
namespace {

constexpr const char* kPairDim = "nf4_pair";
constexpr const char* kBlockDim = "nf4_block";
constexpr const char* kGroupDim = "nf4_group";
constexpr const char* kTermDim = "nf4_term";

}  // namespace

Dequantize::Shapes Dequantize::shapes_for(const Shape& weight) const {
  Shapes shapes{.codes = weight};
  Dim& pair = shapes.codes[find_dim(weight, packed)];
  pair = {kPairDim, ceil_div(pair.size, 2)};
  int64_t inner_span = 0;
  for (size_t dim = 1; dim < weight.size(); ++dim) inner_span += (weight[dim].size - 1) * strides[dim];
  const int64_t last = offset + (weight[0].size - 1) * strides[0] + inner_span;
  const bool has_rows = offset % kNf4Block == 0 && strides[0] % kNf4Block == 0 && inner_span < strides[0];
  shapes.scales = has_rows ? Shape{weight[0], {kBlockDim, strides[0] / kNf4Block}}
                           : Shape{{kBlockDim, last / kNf4Block - offset / kNf4Block + 1}};
  constexpr int64_t kGroupElements = kNf4Block * kNf4Group;
  shapes.group_scales = {{kGroupDim, last / kGroupElements - offset / kGroupElements + 1}, {kTermDim, 2}};
  return shapes;
}

bool Dequantize::fits(const Signature& signature) const {
  if (signature.outputs.size() != 1 || signature.outputs[0].size() != strides.size() ||
      !has_dim(signature.outputs[0], packed))
    return false;
  const auto [codes, scales, group_scales] = shapes_for(signature.outputs[0]);
  return signature.inputs ==
         (signature.integer_inputs.has(1) ? std::vector{codes, scales, group_scales} : std::vector{codes, scales});
}

OpRules Dequantize::rules(const Signature& /*signature*/) const {
  return {.whole = {packed, kPairDim, kBlockDim, kGroupDim, kTermDim},
          .narrow_outputs = {0},
          .any_inputs = {0, 1},
          .is_made_at_use = true};
}

}  // namespace redco
