// The invariants that every pass keeps.
#pragma once

#include "core/ir/graph.h"

namespace redco {

// Values are made before they are used, a name stands once in a tensor and has one size in a node, and only states
// are updated in place. A breach is an internal error.
void verify(const Graph& graph);

}  // namespace redco
