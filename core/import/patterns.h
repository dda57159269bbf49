// Recognises the fused ops in the steps that PyTorch's code spells them with.
#pragma once

#include "core/import/tensor.h"

namespace redco::pt2 {

// Empty unless x is made by that elementwise step.
Tensors operands_of(Tensor x, Code code);

// a * b, which may complete an RMS norm or a gated activation.
Tensor fused_product(Tensor a, Tensor b);

// a + b, which may complete a rotary embedding.
Tensor fused_sum(Tensor a, Tensor b);

// The same logits, with any slice of their tokens taken before the head, so that they need never exist whole.
Tensor with_slices_before_head(Tensor logits);

}  // namespace redco::pt2
