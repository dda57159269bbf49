// Hands out aligned pieces of a workspace.
#pragma once

#include "core/base/units.h"
#include "core/device/kernel_call.h"

namespace redco {

struct Carver {
  int64_t used_bytes = 0;

  // Returns the piece's offset.
  int64_t take(int64_t bytes) {
    const int64_t start = used_bytes;
    used_bytes += round_up(bytes, kBufferAlignment);
    return start;
  }
};

}  // namespace redco
