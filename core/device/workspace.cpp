#include "core/device/workspace.h"

namespace redco {

int64_t workspace_bytes(const Target& /*target*/, const KernelCall& /*call*/) { return 0; }

}  // namespace redco
