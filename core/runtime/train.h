// One rank's part in a training run, from the first weight read to the last one saved.
#pragma once

#include "core/device/world.h"
#include "core/runtime/executor.h"
#include "core/runtime/job.h"
#include "core/runtime/run_folder.h"

namespace redco {

struct Rank {
  World& world;
  Device& device;
  Communicator& communicator;
};

// All ranks call this together. It proves that the programs neither race nor deadlock.
Program compile_and_verify(const Graph& step, const Strategy& strategy, Target target, World& world);

// Adds the inputs that come from the step's number: itself, its learning rate and its random key.
void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed);

// The run's folder has been begun. Only rank 0 hears of each step, and gets the summary.
RunSummary train(const Job& job, const Strategy& strategy, const Rank& rank,
                 const std::function<void(const StepMetrics&)>& on_step);

}  // namespace redco
