#include "core/job/rollout_shapes.h"

#include <cmath>

#include "core/base/random.h"
#include "core/base/units.h"

namespace redco {
namespace {

// How long the answers will be is not known, so these batches have them from the longest down to a tenth of that. Some
// lack half their groups, as a step does that has nothing to learn from those.
BatchSample guess_batches(const LoadedJob& job, const RowSource& prompts, int64_t new_tokens) {
  constexpr int64_t kBatches = 48;
  constexpr int64_t kLengths = 8;
  const BatchShape largest = job.data.shape;
  const int64_t group_size = job.spec.rollouts.group_size();
  const int64_t groups = largest.rows / group_size;
  BatchSample sample{.has_wide_head = true};
  for (int64_t index = 0; index < kBatches; ++index) {
    const double usual = static_cast<double>(new_tokens) * std::exp2(-0.5 * static_cast<double>(index % kLengths));
    const int64_t kept = index % 3 == 2 && job.spec.beta.value_or(0) == 0 ? ceil_div(groups, 2) : groups;
    std::vector<RowSize>& batch = sample.batches.emplace_back();
    for (int64_t row = 0; row < kept * group_size; ++row) {
      const int64_t prompt =
          prompts.count == 0
              ? job.spec.max_length.value_or(1)
              : std::ssize(prompts.at(static_cast<int64_t>(fold(index, row / group_size) % prompts.count)).input_ids);
      const double spread = index % kLengths == 0 ? 1 : 0.5 + static_cast<double>(fold(index, row) % 100) / 100;
      const int64_t answer = std::min({1 + std::lround(usual * spread), new_tokens, largest.length - prompt});
      const auto tokens = static_cast<int32_t>(prompt + answer);
      batch.push_back({.tokens = tokens, .head_tokens = static_cast<int32_t>(answer), .squares = std::pow(tokens, 2)});
    }
  }
  return sample;
}

// A reward model's own tokenizer and template may make a text longer. The first shape is the usual one.
std::vector<PredictionShape> reward_shapes(const Model& model, BatchShape answers, int64_t devices) {
  constexpr int64_t kTemplateTokens = 64;
  std::vector<PredictionShape> shapes;
  for (const double factor : {1.0, 0.5, 3.0}) {
    const int64_t length =
        std::min(std::lround(factor * static_cast<double>(answers.length)) + kTemplateTokens, model.max_positions);
    if (std::ranges::any_of(shapes, [&](const PredictionShape& each) { return each.shape.length == length; })) continue;
    const int64_t rows = std::min(answers.rows, devices * (factor > 1 ? 1 : 4));
    shapes.push_back({{.rows = rows, .length = length, .target_length = 1, .classes = 1}, shapes.empty() ? 1.0 : 0});
  }
  return shapes;
}

}  // namespace

WorkloadShapes rollout_shapes(LoadedJob& job, const RowSource& prompts, bool trains) {
  constexpr int64_t kRowsOfReference = 4;  // on each device
  const RolloutSpec& spec = job.spec.rollouts;
  const DecodingRules rules = sampling_rules(job);
  const BatchShape batch = job.data.shape;
  const int64_t devices = job.spec.fewest_devices ? batch.rows : job.spec.devices.value_or(batch.rows);
  const int64_t group_size = std::max(spec.group_size(), spec.num_generations_eval.value_or(1));
  WorkloadShapes shapes{.rollouts = choose_rollout_shape(
                            job.model, {batch.rows, group_size, batch.length, devices, spec.max_num_seqs}, rules)};
  const BatchShape answers{batch.rows * spec.group_size(),
                           std::min(batch.length + rules.max_new_tokens, job.model.max_positions)};
  for (const LoadedJob& judge : job.frozen_jobs) shapes.rewards.push_back(reward_shapes(judge.model, answers, devices));
  if (!trains) return shapes;

  job.data.shape = answers;
  shapes.steps = {{answers}};
  shapes.sample = guess_batches(job, prompts, rules.max_new_tokens);
  job.data.size.tokens_per_step = shapes.sample.mean_tokens();
  if (job.spec.beta > 0) {
    shapes.reference = {.rows = std::min(answers.rows, devices * kRowsOfReference),
                        .length = answers.length,
                        .packed = true,
                        .examples = std::min(answers.length, spec.group_size())};
  }
  return shapes;
}

}  // namespace redco
