// Orders the streams of a program.
#pragma once

#include "core/schedule/program.h"

namespace redco {

// Makes each instruction wait for the one before it, whatever their streams.
void serialize_streams(Program& program);

}  // namespace redco
