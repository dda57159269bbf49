// The scratch memory that a kernel needs, known without a device so that the memory plan can hold it.
#pragma once

#include "core/device/kernel_call.h"
#include "core/device/target.h"

namespace redco {

// An upper bound. It reads no pointer and no origin.
int64_t workspace_bytes(const Target& target, const KernelCall& call);

}  // namespace redco
