// Writes out one rank's instructions.
#pragma once

#include "core/schedule/program.h"
#include "core/schedule/storage.h"

namespace redco {

// The result has no events and no offsets yet.
Program emit_program(const ShardedGraph& sharded, const Agenda& agenda, const Storage& storage,
                     const Strategy& strategy, Target target, int rank);

}  // namespace redco
