// Runs programs forward on all ranks, with batches that rank 0 alone makes and results that it alone reads.
#pragma once

#include "core/device/world.h"
#include "core/runtime/executor.h"

namespace redco {

struct ForwardResults {
  StepResults scalars;
  std::vector<float> scores;  // the program's output, whole; empty if it has none
};

using RunForward = std::function<ForwardResults(size_t program, const Batch& batch)>;

// All ranks call this together. Rank 0 calls `lead`, and the others do their share of each run that it asks for.
void lead_forward(Executor& executor, World& world, const std::function<void(const RunForward&)>& lead);

}  // namespace redco
