// Trades time for memory, by making a layer's activations again in its backward pass.
#pragma once

#include "core/ir/graph.h"
#include "core/shard/strategy.h"

namespace redco {

// For each block, what the first `recompute` tactic that covers it asks for. Only layers recompute.
std::vector<Recompute> recompute_of_blocks(const Graph& graph, const Strategy& strategy);

// `full` keeps only a layer's input. `selective` drops what an op with no products can make again from values that
// are kept anyway: the outputs of norms and activation functions. `chunked` drops what `full` does.
Graph recompute(const Graph& graph, const std::vector<Recompute>& blocks);

}  // namespace redco
