// Proves that the ranks' sends, receives and collectives match.
#pragma once

#include <span>
#include <string>

#include "core/schedule/program.h"

namespace redco {

// A program's traffic alone, in few bytes, so that one rank can check all of them.
std::string describe_traffic(const Program& program);

// One for each rank. They must run to their ends even if each call blocks until its peers arrive.
// A breach is an internal error.
void verify_traffic(std::span<const std::string> descriptions);

}  // namespace redco
