// Gives every buffer of a program its place, so that a step allocates nothing.
#pragma once

#include "core/schedule/program.h"

namespace redco {

// For each buffer, in instructions from the start. An unused buffer's is empty.
std::vector<Range> find_lifetimes(const Program& program);

// Persistent buffers come first, in the order of the states. The others share the rest as their lifetimes allow.
void plan_memory(Program& program);

}  // namespace redco
