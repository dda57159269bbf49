// Keeps the link busy from one micro-batch to the next, where there is no pipeline to do so.
//
// A forward pass opens with gathers that nothing in it can hide, and a backward pass closes with such reductions. So
// the gathers move under the end of the backward pass before, and the reductions under the start of the forward pass
// after.
#pragma once

#include "core/schedule/timetable.h"

namespace redco {

// Cuts the two passes into more units, at the end of `units`, and orders those. It changes nothing if the passes have
// no such traffic. `slots` has each micro-batch's forward pass and then its backward pass.
void overlap_micro_batches(const ShardedGraph& sharded, const Agenda& agenda, std::vector<Unit>& units,
                           std::vector<Slot>& slots);

}  // namespace redco
