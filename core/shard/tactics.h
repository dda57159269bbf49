// What each tactic means: the few splits that it makes before propagation does the rest.
#pragma once

#include "core/shard/propagate.h"

namespace redco {

// Splits the batch into micro-batches, applies the tactics in order, and last cuts the loss into chunks.
// A manual tactic that cannot be applied is bad input.
Sharding apply_tactics(const Graph& graph, const Strategy& strategy);

}  // namespace redco
