#include "core/device/workspace.h"

#include "core/device/cpu_workspace.h"
#include "core/device/cuda_memory.h"
#include "core/device/cuda_workspace.h"
#include "core/device/image_convolution.h"

namespace redco {

int64_t workspace_bytes(const Target& target, const KernelCall& call) {
  if (const auto* op = call.op.get_if<Convolution>())
    return convolution_workspace_bytes(target, work_items(*op, call).problem);
  if (target.backend == Backend::cuda) return cuda_workspace_bytes(target, call);
  return cpu::workspace_bytes(call, target.threads);
}

int64_t library_bytes(const Target& target) {
  if (target.backend == Backend::cuda) return kCudaContextBytes + kCudaLibraryBytes + kCudaGraphBytes;
  return cpu::library_bytes(target.threads);
}

}  // namespace redco
