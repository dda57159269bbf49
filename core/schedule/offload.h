// Keeps buffers in the host's memory, and brings each to the device only while it is worked on.
#pragma once

#include <set>

#include "core/schedule/program.h"
#include "core/shard/strategy.h"

namespace redco {

// Those that the strategy's `offload` tactics put on the host, by their place in Graph::states.
std::set<int> find_host_states(const Graph& step, const Strategy& strategy);

// Those states move to the host, with the gradients and the saved activations that the tactics name. The instructions
// that touch one of them get a copy on the device, which goes back if they have written it. With `strategy.overlap`, a
// copy is loaded under the block before.
void offload(Program& program, const Graph& graph, const Strategy& strategy, const std::set<int>& host_states);

}  // namespace redco
