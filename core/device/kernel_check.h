// Runs a kernel case through the Device interface, and judges the result.
#pragma once

#include <optional>

#include "core/device/device.h"
#include "core/device/kernel_cases.h"

namespace redco {

// The first thing that `tested` gets wrong: a result too far from the reference's, or a changed byte that is no result.
std::optional<std::string> check_kernel(Device& tested, Device& reference, const KernelCase& test);

// Whether two runs give the same bits.
bool repeats_exactly(Device& tested, const KernelCase& test);

}  // namespace redco
