// Attention and convolutions on cuDNN, with a plan kept for each shape.
#pragma once

#include <map>

#include "backends/cuda/platform.h"

namespace redco::cuda {

class FusedPlans {
 public:
  // cuDNN is loaded for the first call that could use it.
  FusedPlans(Target target, Notify notify) : target_(target), notify_(std::move(notify)) {}

  // False, having done nothing, if cuDNN is missing or refuses the call.
  bool run(Queue queue, const KernelCall& call);
  bool convolve(Queue queue, const KernelCall& call);

 private:
  const FusedPlan* plan_for(const FusedProblem& problem);

  Target target_;
  Notify notify_;
  std::unique_ptr<CudnnLibrary> library_;
  std::map<FusedProblem, std::unique_ptr<FusedPlan>> plans_;  // null where cuDNN refused
  std::map<ConvolutionProblem, ConvolutionAnswer> convolutions_;
};

}  // namespace redco::cuda
