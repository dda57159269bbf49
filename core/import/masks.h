// Recognises the masks that attention needs no tensor for.
#pragma once

#include "core/import/tensor.h"

namespace redco::pt2 {

// A query sees the keys that are within the band, and that are not padding.
struct MaskParts {
  AttentionMask band;
  std::optional<Tensor> padding;  // a column [rows, key] that is 0 there
};

// The mask is [rows, head, query, key]: a boolean, or a float that is added to the scores. Nothing for any other form.
std::optional<MaskParts> analyze_mask(Tensor mask);

}  // namespace redco::pt2
