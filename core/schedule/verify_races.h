// Proves that a program's streams cannot race.
#pragma once

#include "core/schedule/program.h"

namespace redco {

// Two streams may touch the same bytes only to read them, or with an event between. Every operand lies within its
// buffer, and every wait has a record. A breach is an internal error.
void verify_no_races(const Program& program);

}  // namespace redco
