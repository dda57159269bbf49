#include "core/runtime/train.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "core/base/random.h"
#include "core/data/batching.h"
#include "core/optim/learning_rate.h"
#include "core/optim/optimizer.h"
#include "core/runtime/state_pieces.h"
#include "core/runtime/weights.h"
#include "core/schedule/verify_races.h"
#include "core/schedule/verify_traffic.h"
#include "core/store/model_folder.h"
#include "core/tasks/causal_lm.h"

namespace redco {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostSkippedSteps = 5;

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

void start_states(const Job& job, Executor& executor, int threads) {
  std::optional<SourceWeights> weights;
  if (job.source && job.spec.model.init == WeightInit::pretrained) {
    weights.emplace(job.source->folder(), job.model, job.step.states);
  }
  for_each_shard(executor, threads, [&](const StateShard& shard) {
    const StateInfo& state = job.step.states[shard.state];
    if (weights && state.stored) {
      weights->load(executor, shard, *state.stored);
    } else {
      initialize_shard(executor, shard, state, job.spec.seed);
    }
  });
}

// The folder gets its name only once it is whole.
void save_model(const Job& job, Executor& executor, World& world) {
  const Path folder = job.spec.output_dir / kModelFolderName;
  const Path partial = Path(folder) += ".partial";
  const DType dtype = job.spec.save_dtype.value_or(DType::f32);
  save_weights(partial, dtype, job.step.states, executor, world);
  if (world.rank() != 0) return;

  ModelFolderContents contents{.config_json = job.config_json, .dtype = dtype, .architecture = job.model.architecture};
  if (job.source) contents.source_folder = job.source->folder();
  if (job.data) contents.end_token = job.data->end_token;
  if (job.tokenizer.bytes) contents.tokenizer = BytesTokenizerFiles{};
  if (!job.tokenizer.folder.empty()) contents.tokenizer = job.tokenizer.folder;
  write_model_folder(partial, contents);
  std::error_code error;
  std::filesystem::rename(partial, folder, error);
  if (error) fail_run("the model is saved in {}, which cannot be renamed: {}", partial.string(), error.message());
}

void run_steps(const Job& job, const Dataset& dataset, int64_t steps, Executor& executor, bool is_first_rank,
               const std::function<void(const StepMetrics&)>& on_step) {
  const JobSpec& spec = job.spec;
  const BatchOrder order{dataset.rows(), spec.global_batch_size, spec.dataset.shuffle, static_cast<uint64_t>(spec.seed)};
  const LearningRateSchedule schedule{spec.lr_scheduler_type, spec.lr_scheduler_kwargs, spec.learning_rate.value_or(0),
                                      whole_steps(spec.warmup_steps.value_or(0), steps), steps};
  const int64_t logging_steps = whole_steps(spec.logging_steps, steps);
  std::optional<MetricsLog> log;
  if (is_first_rank) log.emplace(spec.output_dir);

  int skipped_steps = 0;
  Clock::time_point last_end = Clock::now();
  for (int64_t step = 1; step <= steps; ++step) {
    std::vector<Row> rows;
    for (const int64_t index : rows_of_step(order, step)) rows.push_back(dataset.row(index));
    Batch batch = causal_lm::collate(rows, job.shape);
    const double learning_rate = learning_rate_at(schedule, step);
    add_step_inputs(batch, step, learning_rate, spec.seed);
    const StepResults results = executor.run(batch);
    if (!log) continue;

    const Clock::time_point end = Clock::now();
    const StepMetrics metrics{.step = step,
                              .loss = results.at(kLossResult),
                              .grad_norm = results.at(kGradientNormResult),
                              .learning_rate = learning_rate,
                              .step_seconds = seconds_between(std::exchange(last_end, end), end),
                              .epoch = epoch_after(order, step),
                              .tokens = batch.tokens,
                              .trained_tokens = batch.trained_tokens};
    if (step % logging_steps == 0 || step == steps) log->append(metrics);
    on_step(metrics);
    skipped_steps = std::isfinite(metrics.grad_norm) ? 0 : skipped_steps + 1;
    if (skipped_steps == kMostSkippedSteps) {
      fail_run("the gradients of steps {} to {} were not finite, so none was applied. Try a lower learning_rate.",
               step - kMostSkippedSteps + 1, step);
    }
  }
}

}  // namespace

Program compile_and_verify(const Graph& step, const Strategy& strategy, Target target, World& world) {
  Program program = compile_program(compile_step(step, strategy), target, world.rank());
  verify_no_races(program);
  verify_traffic(world.gather(describe_traffic(program)));
  world.barrier();
  return program;
}

void add_step_inputs(Batch& batch, int64_t step, double learning_rate, uint64_t seed) {
  const uint64_t key = fold(random_key(seed, RandomUse::dropout), step);
  batch.inputs[kStepInput] = {static_cast<int32_t>(step)};
  batch.inputs[kLearningRateInput] = {word_of(static_cast<float>(learning_rate))};
  batch.inputs[kDropoutKeyInput] = {static_cast<int32_t>(key), static_cast<int32_t>(key >> 32)};
}

RunSummary train(const Job& job, const Strategy& strategy, const Rank& rank,
                 const std::function<void(const StepMetrics&)>& on_step) {
  if (!job.dataset || !job.size.steps) fail_internal("the job was not opened for training");
  const Clock::time_point start = Clock::now();
  World& world = rank.world;
  Executor executor(compile_and_verify(job.step, strategy, rank.device.target(), world), rank.device, rank.communicator);
  start_states(job, executor, rank.device.target().threads);
  world.barrier();
  run_steps(job, *job.dataset, *job.size.steps, executor, world.rank() == 0, on_step);
  save_model(job, executor, world);

  RunSummary summary{*job.size.steps, seconds_between(start, Clock::now())};
  for (const std::string& peak : world.gather(std::to_string(rank.device.peak_bytes()))) {
    summary.peak_bytes.push_back(std::stoll(peak));
  }
  if (world.rank() == 0) write_summary(job.spec.output_dir, summary);
  return summary;
}

}  // namespace redco
