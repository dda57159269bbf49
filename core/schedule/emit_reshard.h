// The instructions that move a value from one layout to another, from the intersections of the ranks' boxes.
#pragma once

#include "core/schedule/writer.h"

namespace redco {

// Any kind of Reshard but a send or an accumulate. Pieces that are strided are packed and unpacked by copies.
void emit_reshard(ProgramWriter& writer, const Bundle& bundle);

// Adds this rank's side of a send between stages, if it has one.
void add_stage_transfer(ProgramWriter& writer, NodeId send, Exchange& exchange);

}  // namespace redco
