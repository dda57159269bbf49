// From splits to collectives.
#pragma once

#include "core/shard/propagate.h"
#include "core/shard/sharded_graph.h"

namespace redco {

// Puts a Reshard wherever a value is made in one layout or stage and needed in another. A partial value is reduced
// as late as it can be. Results end up whole on stage 0.
ShardedGraph lower(const Graph& graph, const Strategy& strategy, const Sharding& sharding);

}  // namespace redco
