// Traffic between GPUs, through NCCL.
#pragma once

#include <memory>

#include "core/device/communicator.h"
#include "core/device/world.h"

namespace redco {

// All ranks call this together, and then `add_group`, before the arena is allocated. `device` is from
// `make_cuda_device`, and both arguments outlive the result.
//
// Ranks must issue their calls in one agreed order, across all groups and streams. After a failure of the network or a
// peer, the streams are released, and the next call, or `Device::synchronize`, throws. Sums run in the collective's own
// dtype, in an order that depends on the links.
std::unique_ptr<Communicator> make_nccl_communicator(World& world, Device& device);

}  // namespace redco
