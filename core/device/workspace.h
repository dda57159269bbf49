// The scratch memory that a kernel needs, known without a device so that the memory plan can hold it.
#pragma once

#include "core/device/kernel_call.h"
#include "core/device/target.h"

namespace redco {

// An upper bound. It reads no pointer and no origin.
int64_t workspace_bytes(const Target& target, const KernelCall& call);

// An upper bound on what a device holds outside its allocations: generated code, packing buffers and thread stacks.
// It leaves out the communicator and the rest of the process.
int64_t library_bytes(const Target& target);

}  // namespace redco
