// Orders the streams of a program.
#pragma once

#include "core/schedule/program.h"
#include "core/shard/sharded_graph.h"

namespace redco {

// Makes each instruction wait for the one before it, whatever their streams.
void serialize_streams(Program& program);

// Lets traffic and copies run beside the computation that follows them, which waits only when it needs their buffers.
// Each stream keeps its order, so the ranks' calls still match.
void overlap_streams(Program& program, const ShardedGraph& sharded, int host_size = 0);

// For each node, whether it is or serves a collective that reaches another host. `host_size` is as in Strategy.
std::vector<bool> find_traffic_leaving_host(const ShardedGraph& sharded, int rank, int host_size);

}  // namespace redco
