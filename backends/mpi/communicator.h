// Traffic between CPU ranks: through shared memory within a host, and through MPI otherwise.
#pragma once

#include <memory>

#include "core/base/units.h"
#include "core/device/communicator.h"
#include "core/device/world.h"

namespace redco {

// Each rank's part of its host's shared window, which all groups use.
constexpr int64_t kWindowBytesPerRank = 1 * kMiB + 64 * kKiB;

// Each rank's buffers for the collectives that go through MPI.
constexpr int64_t kMpiStagingBytes = 4 * kMiB;

// The most that the communicator adds to a rank's resident memory, which counts the peers' parts of the window too.
constexpr int64_t mpi_communicator_bytes(int host_size) { return host_size * kWindowBytesPerRank + kMpiStagingBytes; }

// The same with Open MPI's own memory: what a plan reserves. Open MPI 4.1 takes 2.5 MiB to start, and in heavy traffic
// up to 1.4 MiB for each rank on the host; this allows more.
constexpr int64_t mpi_resident_bytes(int host_size) {
  return 6 * kMiB + host_size * 2 * kMiB + mpi_communicator_bytes(host_size);
}

// By REDCO_SHM_DISABLE, in this process.
bool is_shared_memory_disabled();

// All ranks call this together, after binding to their cores. `world` is from `join_mpi_world`, and outlives the
// result. A call returns when this rank's part is complete. Floats add in f32, in member order, whatever the route.
std::unique_ptr<Communicator> make_mpi_communicator(const World& world);

}  // namespace redco
