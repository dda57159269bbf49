// Gives every buffer of a program its place, so that a step allocates nothing.
#pragma once

#include "core/schedule/program.h"

namespace redco {

// Persistent buffers come first, in the order of the states. The others share the rest as their lifetimes allow.
void plan_memory(Program& program);

}  // namespace redco
