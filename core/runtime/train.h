// One rank's part in a training run, from the first weight read to the last one saved.
#pragma once

#include "core/device/world.h"
#include "core/runtime/executor.h"
#include "core/runtime/job.h"
#include "core/runtime/resume.h"
#include "core/runtime/run_folder.h"
#include "core/runtime/watchdog.h"

namespace redco {

struct Rank {
  World& world;
  Device& device;
  Communicator& communicator;
  int64_t snapshot_bytes = 0;  // of host memory, which the plan has set aside for saving
};

// All ranks call this together. It proves that the programs neither race nor deadlock.
Program compile_and_verify(const Graph& step, const Strategy& strategy, Target target, World& world);

// Adds the inputs that come from the step's number: itself, its learning rate and its random key.
void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed);

struct TrainingHooks {
  std::function<void()> on_ready;    // on each rank, when there is about to be work to lose
  std::function<int()> stop_signal;  // the one that this rank has had, or 0
  std::function<void(const std::function<void()>& step)> run_step;  // on each rank; it calls `step` once
  // These two on rank 0 alone.
  std::function<void(const StepMetrics&)> on_step;
  Notify notify;
};

struct RunEnd {
  RunSummary summary;   // its `peak_bytes` only on rank 0
  int stop_signal = 0;  // if one ended the run before its last step
};

// The run's folder has been begun. Whichever way this returns, the step that it reached is saved.
RunEnd train(const Job& job, const Strategy& strategy, const RunStart& start, const Rank& rank, Watchdog& watchdog,
             const TrainingHooks& hooks);

}  // namespace redco
