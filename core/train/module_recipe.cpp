// The recipe of a user's own module: one batch of just its rows. With privacy, those are a secret sample.
#include <algorithm>
#include <cmath>
#include <random>

#include "core/base/random.h"
#include "core/device/share.h"
#include "core/import/module.h"
#include "core/job/module_job.h"
#include "core/optim/privacy.h"
#include "core/tasks/module.h"
#include "core/train/recipe.h"

namespace redco {
namespace {

ProgramName step_program_for(const LoadedJob& job, int64_t rows) {
  if (rows == job.shapes.steps[0].shape.rows) return {ProgramKind::step};
  const std::vector<int64_t>& sizes = job.shapes.short_steps;
  return {ProgramKind::short_step, static_cast<int>(std::ranges::find(sizes, rows) - sizes.begin())};
}

// Each row with this probability, by the gaps between those that are taken.
std::vector<Row> poisson_sample(const RowSource& source, double rate, uint64_t key) {
  std::mt19937_64 generator(key);
  std::geometric_distribution<int64_t> skipped(std::min(rate, 1 - 1e-12));
  std::vector<Row> rows;
  for (int64_t index = skipped(generator); index < source.count; index += 1 + skipped(generator))
    rows.push_back(source.at(index));
  return rows;
}

// Whoever knew it could take the noise out again, so it follows no seed, and is never stored.
uint64_t draw_secret(World& world) {
  std::random_device entropy;
  return broadcast_value(world, uint64_t{entropy()} << 32 | entropy());
}

}  // namespace

Recipe module_recipe(const LoadedJob& job, Runner& runner, RowSource source) {
  const uint64_t secret = job.spec.privacy.is_on() ? draw_secret(runner.world()) : 0;
  auto collate = [&job, &runner, source = std::move(source), secret](std::span<const Row> given, int64_t rows_before) {
    const JobSpec& spec = job.spec;
    std::vector<Row> rows(given.begin(), given.end());
    const int64_t expected = std::min(spec.global_batch_size, source.count);
    if (spec.privacy.is_on() && spec.dataset.shuffle)
      rows = poisson_sample(source, static_cast<double>(expected) / static_cast<double>(source.count),
                            fold(fold(secret, 0), rows_before));
    const int64_t real = std::ssize(rows);
    const std::vector<int64_t> sizes = step_sizes_of(spec, source.count);
    const int64_t size = real <= sizes.back() ? sizes.back() : sizes[0];
    // Only after a change of the batch size is a batch that is not sampled short of its program. It repeats some rows.
    while (std::ssize(rows) < size) rows.push_back(real == 0 ? given[0] : Row(rows[rows.size() % real]));
    rows.resize(size);

    const ProgramName program = step_program_for(job, size);
    Batch batch = collate_columns(job.model.module->columns, rows, &runner.part_for(program));
    if (spec.privacy.is_on()) {
      const uint64_t key = fold(fold(secret, 1), rows_before);
      std::fill_n(batch.add(kIsSampledInput, size).begin(), std::min(real, size), 1);
      batch.add(kExpectedRowsInput, 1, word_of(static_cast<float>(expected)));
      batch.inputs[kNoiseKeyInput] = {static_cast<int32_t>(key), static_cast<int32_t>(key >> 32)};
    }
    return std::vector<ProgramBatch>{{program, std::move(batch)}};
  };
  auto run = [&job, &runner](StepData& data, int64_t step, double learning_rate) {
    return run_step_program(runner, data.batches[0], step, learning_rate, job.spec.seed);
  };
  return {std::move(collate), std::move(run)};
}

}  // namespace redco
