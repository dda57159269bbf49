// The route through MPI, which reaches every rank.
#pragma once

#include <memory>

#include "backends/mpi/route.h"
#include "backends/mpi/wire.h"

namespace redco {

// `wire` outlives the result.
std::unique_ptr<Route> make_wire_route(Wire& wire);

}  // namespace redco
