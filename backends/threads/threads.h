// Ranks that are threads of one process: a one-device job, and any layout in a test.
#pragma once

#include <functional>

#include "core/device/communicator.h"
#include "core/device/world.h"

namespace redco {

// Runs `body` once for each rank, rank 0 on the calling thread. Traffic is in host memory, and is complete when its
// call returns. Calls that do not match, and deadlocks, are internal errors; a send blocks until it is received.
// The first exception releases the other ranks, and is rethrown once they have ended.
void run_on_threads(int ranks, const std::function<void(World&, Communicator&)>& body);

}  // namespace redco
