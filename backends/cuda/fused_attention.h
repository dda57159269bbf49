// cuDNN's fused attention, without cuDNN's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "backends/cuda/kernels.h"

namespace redco::cuda {

// Every operand starts on a multiple of this.
constexpr int64_t kFusedAlignment = 16;

class FusedPlan {
 public:
  virtual ~FusedPlan() = default;

  virtual int64_t workspace_bytes() const = 0;
  // Only a ragged problem reads `segments`.
  virtual void run(cudaStream_t stream, const AttentionGeometry& attention, const SegmentTable& segments,
                   std::byte* workspace) const = 0;
};

struct FusedAnswer {
  std::unique_ptr<FusedPlan> plan;
  std::string refusal;  // when there is no plan
};

// Outlives its plans.
class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  // Compiles a kernel, which can take a second.
  virtual FusedAnswer plan(const FusedProblem& problem, int64_t most_workspace_bytes) = 0;
};

// For tests. The real cuDNN with no GPU: it plans for the one that `properties_json` describes, in cuDNN's own
// notation. Those plans cannot run.
std::unique_ptr<FusedAttention> open_cudnn_for(int compute_capability, const std::string& properties_json);

}  // namespace redco::cuda
