#include "core/train/recipe.h"

#include "core/base/random.h"
#include "core/optim/optimizer.h"
#include "core/tasks/token_keys.h"

namespace redco {

Recipe recipe_for(const LoadedJob& job, Runner& runner, const RowSource& rows) {
  if (job.shapes.rollouts) return rollout_recipe(job, runner);
  return job.model.module != nullptr ? module_recipe(job, runner, rows) : supervised_recipe(job, runner);
}

StepReport run_step_program(Runner& runner, ProgramBatch& step_batch, int64_t step, double learning_rate,
                            uint64_t seed) {
  auto& [program, batch] = step_batch;
  add_step_inputs(batch, step, learning_rate, seed);
  StepResults results = runner.run(program, batch);
  if (runner.world().rank() != 0) return {};
  const float loss = results.extract(kLossResult).mapped();
  const float grad_norm = results.extract(kGradientNormResult).mapped();
  return {loss, grad_norm, batch.tokens, batch.trained_tokens, {results.begin(), results.end()}};
}

void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed) {
  batch.inputs[kStepInput] = {static_cast<int32_t>(step)};
  batch.inputs[kLearningRateInput] = {word_of(static_cast<float>(learning_rate))};
  set_random_keys(batch, fold(random_key(seed, RandomUse::dropout), step));
}

}  // namespace redco
