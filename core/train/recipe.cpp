#include "core/train/recipe.h"

#include "core/base/random.h"
#include "core/optim/optimizer.h"
#include "core/tasks/token_keys.h"

namespace redco {

Recipe recipe_for(const LoadedJob& job, Runner& runner) { return supervised_recipe(job, runner); }

void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed) {
  batch.inputs[kStepInput] = {static_cast<int32_t>(step)};
  batch.inputs[kLearningRateInput] = {word_of(static_cast<float>(learning_rate))};
  set_random_keys(batch, fold(random_key(seed, RandomUse::dropout), step));
}

}  // namespace redco
