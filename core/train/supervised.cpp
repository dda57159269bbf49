// The supervised recipe: one batch, and one program that runs forward, backward and the update.
#include "core/optim/optimizer.h"
#include "core/tasks/collate.h"
#include "core/train/recipe.h"
#include "core/workload/step.h"

namespace redco {

ProgramBatch collate_step(const LoadedJob& job, const Runner& runner, std::span<const Row> rows, Collation collation) {
  const Task& task = task_of(job.task());
  const std::vector<StepShape>& steps = job.shapes.steps;
  const PlacedBatch placed =
      steps.size() == 1 ? PlacedBatch{} : place_batch(steps, measure_rows(task, rows, collation));
  const ProgramName program{ProgramKind::step, static_cast<int>(placed.shape)};
  collation.shape = steps[placed.shape].shape;
  collation.is_for_training = true;
  return {program, collate(task, rows, collation, placed.packing.places, &runner.part_for(program))};
}

Recipe supervised_recipe(const LoadedJob& job, Runner& runner) {
  auto collate_one = [&job, &runner, common = collation_of(job, job.data.shape)](std::span<const Row> rows,
                                                                                 int64_t rows_before) {
    Collation collation = common;
    collation.rows_before = rows_before;
    std::vector<ProgramBatch> batches;
    batches.push_back(collate_step(job, runner, rows, std::move(collation)));
    return batches;
  };
  auto run = [&job, &runner](StepData& data, int64_t step, double learning_rate) {
    return run_step_program(runner, data.batches[0], step, learning_rate, job.spec.seed);
  };
  return {std::move(collate_one), std::move(run)};
}

}  // namespace redco
