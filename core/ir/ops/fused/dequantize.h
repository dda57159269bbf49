// Widens a weight that is held in NF4; see core/base/nf4.h.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (i8 codes, f32 or i8 scales [, f32 group_scales]) -> T weight.
//
// The codes have the weight's dimensions, with `packed` halved: a byte's low bits are for an index in its first half,
// and the high bits for the same index in its second. So any other dimension can be split anywhere.
//
// An element is number `offset` + its coordinates times `strides` in the order of the blocks. `scales` begins with the
// block of element `offset`, and may have a row for each index of the weight's first dimension. If they are bytes,
// `group_scales` has a scale and an offset for each group from that element's on.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  Symbol packed;
  int64_t offset = 0;
  std::vector<int64_t> strides;

  struct Shapes {
    Shape codes, scales, group_scales;
  };
  Shapes shapes_for(const Shape& weight) const;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
};

}  // namespace redco
