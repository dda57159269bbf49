#include "core/device/workspace.h"

#include "core/device/cuda_workspace.h"

namespace redco {

int64_t workspace_bytes(const Target& target, const KernelCall& call) {
  if (target.backend == Backend::cuda) return cuda_workspace_bytes(target, call);
  return 0;
}

}  // namespace redco
