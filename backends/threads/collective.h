// A collective carried out by one thread that sees every member's memory.
#pragma once

#include <span>
#include <string>

#include "core/device/communicator.h"

namespace redco {

// All that the members' calls must agree on.
std::string describe(const Collective& collective);

// `calls` has each member's call, in piece order. They agree.
void carry_out(std::span<const Collective* const> calls);

}  // namespace redco
