// cuDNN's fused attention and its convolutions, without cuDNN's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>

#include "backends/cuda/kernels.h"
#include "core/device/image_convolution.h"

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

struct ConvolutionAnswer {
  std::function<void(cudaStream_t stream, const ConvolutionWork& work, std::byte* workspace)> run;
  std::string refusal;  // when that is empty
};

// Outlives its plans.
class CudnnLibrary {
 public:
  virtual ~CudnnLibrary() = default;

  // Compiles a kernel, which can take a second.
  virtual FusedAnswer plan(const FusedProblem& problem, int64_t most_workspace_bytes) = 0;
  virtual ConvolutionAnswer plan_convolution(const ConvolutionProblem& problem, int64_t most_workspace_bytes) = 0;
};

// For tests. The real cuDNN with no GPU: it plans for the one that `properties_json` describes, in cuDNN's own
// notation. Those plans cannot run.
std::unique_ptr<CudnnLibrary> open_cudnn_for(int compute_capability, const std::string& properties_json);

}  // namespace redco::cuda
