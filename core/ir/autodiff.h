// Reverse-mode differentiation.
#pragma once

#include "core/ir/graph.h"

namespace redco {

// Appends the backward pass of the scalar `loss`. Returns each variable's gradient, left out if it has none.
std::vector<Value> differentiate(Value loss, const std::vector<Value>& variables);

}  // namespace redco
