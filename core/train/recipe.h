// A recipe is what one training step does with the runner. The loop around it is the same for all recipes.
#pragma once

#include "core/job/job.h"
#include "core/runtime/runner.h"

namespace redco {

// This rank's part of a batch, and the program that it is shaped for.
struct ProgramBatch {
  ProgramName program;
  Batch batch;
};

struct StepData {
  std::vector<Row> rows;    // all of the step's, on every rank
  int64_t rows_before = 0;  // in the whole run; with the seed, it gives each row its own random draws
  std::vector<ProgramBatch> batches;
};

// Only rank 0's is read.
struct StepReport {
  float loss = 0;
  float grad_norm = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  Measures others;
  std::vector<std::string> completions;
};

// Builds the batches that need no weights. It runs on another thread while the step before is under way, so it may
// call nothing of the runner but `part_for`.
using CollateStep = std::function<std::vector<ProgramBatch>(std::span<const Row> rows, int64_t rows_before)>;

struct Recipe {
  CollateStep collate;
  // All ranks call it together. It runs any programs that it likes, and updates the weights once. Steps count from 1.
  std::function<StepReport(StepData& data, int64_t step, double learning_rate)> run;
};

// The job and the runner outlive the recipe.
Recipe recipe_for(const LoadedJob& job, Runner& runner, const RowSource& rows);

// Each is in its own file.
Recipe supervised_recipe(const LoadedJob& job, Runner& runner);

Recipe module_recipe(const LoadedJob& job, Runner& runner, RowSource source);

Recipe rollout_recipe(const LoadedJob& job, Runner& runner);

// This rank's part of the batch, in the cheapest of the step's shapes that holds it.
ProgramBatch collate_step(const LoadedJob& job, const Runner& runner, std::span<const Row> rows, Collation collation);

// Runs a step's program on a batch that lacks only what `add_step_inputs` adds.
StepReport run_step_program(Runner& runner, ProgramBatch& step_batch, int64_t step, double learning_rate,
                            uint64_t seed);

// Adds what a step's program reads besides the data: the step's number, its learning rate and its random key.
void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed);

}  // namespace redco
