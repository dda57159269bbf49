// Mixed precision, as a pass over a whole training step.
#pragma once

#include "core/ir/graph.h"

namespace redco {

// Products and activations become bf16, on copies of the parameters that are cast once in a step.
// States, statistics, norm weights and the parameters' gradients stay f32.
// Without masters, the trained parameters themselves are bf16.
Graph to_mixed_precision(const Graph& graph, bool has_masters = true);

}  // namespace redco
