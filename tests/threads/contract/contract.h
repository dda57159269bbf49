// What every World and every Communicator in host memory must do. All ranks call a check, which throws on a fault.
#pragma once

#include "core/device/communicator.h"
#include "core/device/world.h"

namespace redco {

void check_world(World& world);

// Seeded collectives of every kind, on groups that overlap, against a scalar sum in member order, bit for bit.
void check_collectives(const World& world, Communicator& communicator);

// Infinities, NaNs and ties in rounding.
void check_special_values(const World& world, Communicator& communicator);

void check_messages(const World& world, Communicator& communicator);

// The group of all ranks, in order.
GroupId add_whole_group(const World& world, Communicator& communicator);

}  // namespace redco
