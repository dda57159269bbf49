// Memory straight from the operating system, and how much of it the process has held.
#pragma once

#include "core/device/device.h"

namespace redco {

// Zeroed. A block of 2 MiB or more is put on huge pages where the system allows.
Memory map_memory(int64_t bytes);

// The peak of resident memory, less the pages of mapped files, which the system can take back.
int64_t peak_resident_bytes();

}  // namespace redco
