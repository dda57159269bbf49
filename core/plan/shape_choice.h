// Chooses the smaller shapes of a step for a plan of its largest, by an estimate that compiles nothing.
//
// No shape takes more memory than the largest. In that room a device runs one long row at a time, of whole examples.
#pragma once

#include "core/plan/plan.h"

namespace redco {

// Each costs time at the start, since its program is compiled, verified and prepared before the first step.
constexpr size_t kMostSmallerSteps = 16;

struct ShapeChoice {
  std::vector<StepShape> steps;
  double mean_work = 0;  // comparable between plans that differ only in their micro-batches
};

// `plan` is for the workload's main graph. `memory_ratio` is how many times more its activations would take if no layer
// recomputed.
ShapeChoice choose_step_shapes(const Plan& plan, const Workload& workload, double memory_ratio,
                               size_t most_smaller_steps = kMostSmallerSteps);

// The usual batch, in the numbers of rows that suit it and so many devices.
std::vector<BatchShape> usual_shapes(const Workload& workload, int devices);

}  // namespace redco
