#include "core/job/resolve.h"

#include "core/base/text.h"
#include "core/data/batching.h"
#include "core/job/job_tokens.h"
#include "core/job/module_job.h"
#include "core/job/rollout_shapes.h"
#include "core/job/source_weights.h"
#include "core/job/step_batches.h"
#include "core/job/token_rows.h"
#include "core/tasks/task.h"
#include "core/workload/lora.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// Generation holds all its rows at once, and an evaluation's should not take the memory that training needs.
constexpr int64_t kMostEvaluatedGenerations = 16;

void settle_defaults(JobSpec& spec, TaskKind task) {
  const bool is_new = spec.model.init == WeightInit::random;
  spec.learning_rate = spec.learning_rate.value_or(spec.lora.is_on() ? task_of(task).usual_lora_rate
                                                   : is_new          ? 1e-3
                                                                     : task_of(task).usual_rate);
  spec.warmup_steps = spec.warmup_steps.value_or(is_new ? 0.01 : 0);
  if (is_new && !spec.save_dtype) spec.save_dtype = spec.precision;
  if (!spec.lora.is_on()) return;
  spec.lora = with_defaults(spec.lora, takes_classes(task));
  spec.save_dtype = spec.save_dtype.value_or(DType::f32);
}

LoadedJob with_programs(LoadedJob job, WorkloadShapes shapes);

// Enough for a graph that has all of a model's states.
WorkloadShapes any_shape(const LoadedJob& job) {
  return {.evaluation =
              BatchShape{.rows = 1, .length = 1, .target_length = 1, .classes = std::ssize(job.config.class_names)}};
}

// All but the sizes and the programs. `trained_row` is any row that will be trained on, or empty.
LoadedJob resolve_model(JobModel model, const JobFacts& facts, std::span<const int32_t> trained_row) {
  const TaskKind task = task_without_data(model);
  settle_defaults(model.spec, task);
  // transformers does the same.
  if (facts.weights.has_own_head) untie_head(model);
  if (model.spec.lora.is_on()) settle_token_rows(model);
  if (pools_text(task)) choose_padding_token(model, trained_row);
  const std::optional<Dataset>& dataset = facts.data.dataset;
  DataConfig data{facts.data.request, facts.data.summary, dataset.has_value(), dataset ? digest_of(*dataset) : 0};
  LoadedJob job{{std::move(model.spec), std::move(model.config), std::move(model.text), std::move(data)},
                std::move(model.sources),
                std::move(model.model),
                dataset};
  for (const JobFacts& guide : facts.frozen) {
    const LoadedJob frozen = resolve_model(guide.model, guide, {});
    job.frozen.push_back(job.frozen_jobs.emplace_back(with_programs(frozen, any_shape(frozen))));
  }
  return job;
}

BatchShape with_model_sizes(const LoadedJob& job, BatchShape shape) {
  shape.classes = std::ssize(job.config.class_names);
  if (job.model.kind == ModelKind::vision) shape.length = job.model.image.tokens();
  return shape;
}

// For examples of several texts, each of at most max_length.
BatchShape with_texts(const LoadedJob& job, BatchShape shape) {
  const int64_t texts = task_of(job.task()).data.texts;
  if (texts == 1) return shape;
  shape.packed = true;
  shape.examples = texts;
  shape.longest_example = std::min(shape.length, job.spec.max_length.value_or(shape.length));
  shape.usual_example = std::min(shape.longest_example, ceil_div(shape.length, texts));
  return shape;
}

BatchShape generation_shape(const LoadedJob& job, int64_t rows, int64_t length) {
  const GenerationSpec& generation = job.spec.generation;
  const int64_t new_tokens = generation.max_new_tokens.value_or(GenerationSpec::kDefaultNewTokens);
  return {.rows = rows,
          .length = length,
          .target_length = std::min(new_tokens, job.model.max_positions),
          .beams = generation.num_beams.value_or(1),
          .chooses_tokens = stated_decoding_rules(job).is_plain_greedy()};
}

// A batch holds at most `rows`.
void size_by_data(LoadedJob& job, const DataFacts& facts, int64_t rows) {
  JobSpec& spec = job.spec;
  const DatasetSummary& data = facts.summary;
  if (job.model.kind != ModelKind::vision && !reads_dense_rows(spec)) spec.max_length = data.max_length;
  if (data.has_targets()) spec.max_target_length = data.max_target_length;
  BatchShape shape{std::min(spec.global_batch_size, rows), data.longest_row, spec.dataset.packing, data.longest_target};
  if (shape.packed) shape.usual_example = usual_example_length(data);
  job.data.shape = with_model_sizes(job, with_texts(job, shape));
  if (!spec.teacher.path.empty() && data.longest_row > job.frozen_jobs[0].model.max_positions) {
    fail_input("{}the teacher has only {} positions, and a row has {} tokens; lower max_length", spec.at("teacher"),
               job.frozen_jobs[0].model.max_positions, data.longest_row);
  }
  const int64_t tokens = data.totals.tokens;
  const BatchOrder order = batch_order(spec, data.totals.rows);
  job.data.size = {
      .tokens_per_step = static_cast<double>(tokens) / static_cast<double>(steps_per_epoch(order)),
      .steps = total_steps(order, {spec.num_train_epochs, spec.max_steps, spec.max_tokens}, tokens, facts.row_length),
      .is_estimated = data.estimated};
}

// For a dry run with no data.
void size_by_full_rows(LoadedJob& job) {
  JobSpec& spec = job.spec;
  if (!reads_dense_rows(spec))
    spec.max_length = spec.max_length.value_or(std::min(kDefaultMaxLength, job.model.max_positions));
  BatchShape shape{spec.global_batch_size, task_of(job.task()).data.texts * spec.max_length.value_or(1)};
  if (job.model.module != nullptr && spec.tokenizer) fit_module_to_text(shape.length, job.model, job.config.module);
  if (task_of(job.task()).data.has_targets()) shape.target_length = spec.max_target_length.value_or(shape.length);
  const int64_t tokens = shape.rows * (shape.length + shape.target_length);
  job.data.shape = with_model_sizes(job, with_texts(job, shape));
  job.data.size = {.tokens_per_step = static_cast<double>(tokens), .steps = spec.max_steps};
  if (spec.max_tokens) {
    const int64_t steps = ceil_div(*spec.max_tokens, tokens);
    job.data.size.steps = std::min(steps, spec.max_steps.value_or(steps));
  }
}

// The prompts of an evaluation are taken to be about as long as some of the rows.
WorkloadShapes evaluation_shapes(const LoadedJob& job, const RowSource& rows) {
  constexpr int64_t kMostSampledRows = 256;
  WorkloadShapes shapes{.evaluation = evaluation_shape(job)};
  if (!job.spec.predict_with_generate.value_or(job.spec.generation.is_set())) return shapes;
  const BatchShape shape = job.data.shape;
  const BatchShape largest = generation_shape(job, std::min(shape.rows, kMostEvaluatedGenerations),
                                              shape.longest_example > 0 ? shape.longest_example : shape.length);
  shapes.prediction = {{largest}};
  if (shape.packed || job.data.summary.estimated) return shapes;
  std::vector<int64_t> lengths(largest.rows, shape.length);
  const int64_t count = std::min(rows.count, kMostSampledRows);
  for (int64_t index = 0; index < count; ++index)
    lengths.push_back(std::ssize(rows.at(index * rows.count / count).input_ids));
  shapes.prediction = choose_prediction_shapes(std::move(lengths), largest, largest.target_length);
  return shapes;
}

// Now, and not at the first evaluation, which may be hours away.
void check_watched_measure(const LoadedJob& job) {
  const Task& task = task_of(job.task());
  std::vector<std::string> names;
  if (job.shapes.rollouts) {
    names = {"eval_loss", "eval_reward", "eval_completions/mean_length", "eval_completions/clipped_ratio"};
    for (const RewardSpec& reward : job.spec.rollouts.rewards)
      names.push_back(fmt::format("eval_rewards/{}/mean", reward.name));
  } else {
    for (const auto& result : job.workload.graphs[job.workload.index_of({ProgramKind::evaluation})].graph.results)
      names.push_back(fmt::format("eval_{}", result.name.text()));
  }
  if (task.measure != nullptr) {
    for (const auto& [name, value] : task.measure(0, {}, job.config.class_names)) names.push_back(name);
  }
  if (!job.shapes.prediction.empty()) names.insert(names.end(), {"eval_exact_match", "eval_rouge_l"});
  if (std::ranges::count(names, job.spec.watched_measure()) > 0) return;
  fail_input("{}this job's evaluation has no '{}'. It has {}.", job.spec.at("metric_for_best_model"),
             job.spec.watched_measure(), join(names, ", "));
}

LoadedJob with_programs(LoadedJob job, WorkloadShapes shapes) {
  job.shapes = std::move(shapes);
  job.workload = workload_of(job);
  if (job.spec.metric_for_best_model && job.shapes.can_evaluate() && !job.shapes.steps.empty())
    check_watched_measure(job);
  // A mistake in the files that this reads is found now, and not at the first batch.
  collation_of(job, job.data.shape);
  return job;
}

}  // namespace

LoadedJob resolve_training(const JobFacts& facts) {
  JobModel model = facts.model;
  LoraSpec& lora = model.spec.lora;
  if (lora.is_on() && !lora.trainable_token_indices) lora.trainable_token_indices = unlearned_tokens(facts);
  const RowSource& rows = facts.data.rows;
  LoadedJob job =
      resolve_model(std::move(model), facts, rows.count > 0 ? rows.at(0).input_ids : std::span<const int32_t>());
  if (!job.spec.dataset.is_set()) {
    size_by_full_rows(job);
  } else {
    size_by_data(job, facts.data, facts.data.summary.totals.rows);
  }
  if (job.model.module != nullptr) {
    const DatasetSummary& data = facts.data.summary;
    WorkloadShapes shapes = module_shapes(job.spec, job.data.has_rows() ? data.totals.rows : job.spec.global_batch_size,
                                          data.held_out.rows);
    job.data.shape.rows = shapes.steps[0].shape.rows;
    return with_programs(std::move(job), std::move(shapes));
  }
  if (task_of(job.task()).data.rolls_out) {
    WorkloadShapes shapes = rollout_shapes(job, rows, /*trains=*/true);
    return with_programs(std::move(job), std::move(shapes));
  }
  WorkloadShapes shapes = job.spec.dataset.holds_out() ? evaluation_shapes(job, rows) : WorkloadShapes{};
  if (task_of(job.task()).has_reference && !shapes.evaluation) shapes.evaluation = evaluation_shape(job);
  shapes.steps = {{job.data.shape}};
  shapes.sample = sample_batches(job, rows);
  // A short run sees only some of the data.
  if (!shapes.sample.batches.empty()) job.data.size.tokens_per_step = shapes.sample.scale * shapes.sample.mean_tokens();
  return with_programs(std::move(job), std::move(shapes));
}

LoadedJob resolve_evaluation(const JobFacts& facts) {
  LoadedJob job = resolve_model(facts.model, facts, {});
  const DatasetSummary& data = facts.data.summary;
  const int64_t rows = data.held_out.rows > 0 ? data.held_out.rows : data.totals.rows;
  size_by_data(job, facts.data, rows);
  WorkloadShapes shapes = job.model.module != nullptr          ? module_shapes(job.spec, 0, rows)
                          : task_of(job.task()).data.rolls_out ? rollout_shapes(job, facts.data.rows, /*trains=*/false)
                                                               : evaluation_shapes(job, facts.data.rows);
  return with_programs(std::move(job), std::move(shapes));
}

LoadedJob resolve_prediction(const JobFacts& facts) { return with_programs(resolve_model(facts.model, facts, {}), {}); }

std::vector<PredictionShape> shapes_for_queries(const LoadedJob& job, const Queries& queries) {
  BatchShape shape{.rows = job.spec.global_batch_size, .target_length = 1};
  std::vector<int64_t> lengths;
  for (const Query& query : queries.queries) {
    lengths.push_back(with_model_sizes(job, {.length = std::ssize(query.input_ids)}).length);
    shape.target_length =
        std::max(shape.target_length, std::ranges::count(query.input_ids, queries.mask_token.value_or(-1)));
  }
  if (!generates(job.task())) return choose_prediction_shapes(std::move(lengths), with_model_sizes(job, shape), 0);
  shape = generation_shape(job, shape.rows, 0);
  return choose_prediction_shapes(std::move(lengths), shape, shape.target_length);
}

std::vector<PredictionShape> shapes_for_chat(const LoadedJob& job, int64_t length) {
  constexpr int64_t kShortest = 48;
  std::vector<PredictionShape> shapes{{generation_shape(job, 1, length)}};
  while ((length /= 2) >= kShortest) shapes.push_back({generation_shape(job, 1, length), 0});
  return shapes;
}

LoadedJob with_prediction_shapes(LoadedJob job, std::vector<PredictionShape> shapes) {
  job.data.shape = shapes[0].shape;
  return with_programs(std::move(job), {.prediction = std::move(shapes)});
}

LoadedJob with_planned_steps(LoadedJob job, std::vector<StepShape> steps) {
  if (steps.empty()) return job;
  job.shapes.steps = steps;
  job.workload = with_step_shapes(std::move(job.workload), std::move(steps));
  return job;
}

LoadedJob with_weights(LoadedJob job, const Notify& notify) {
  const std::optional<WeightSummary> weights = fetch_checked_weights(job);
  if (!weights) return job;
  ModelConfig& config = job.config;
  job.spec.save_dtype = job.spec.save_dtype.value_or(weights->dtype);
  if (job.spec.lora.is_on()) config.adapter.base_digest = weights->digest;
  if (!weights->new_head.empty()) {
    notify(fmt::format("the head is new, and starts from random weights: {}", join(weights->new_head, ", ")));
  } else if (!config.class_names.empty() && !config.saved_class_names.empty() &&
             config.class_names != config.saved_class_names) {
    notify("the model's head was trained for other classes, as many as these, and training starts from its weights");
  }
  return job;
}

LoadedJob load_model_alone(const JobSpec& spec, const HubSettings& hub) {
  const LoadedJob job = resolve_prediction(gather_for_prediction(spec, {hub}));
  return with_weights(with_programs(job, any_shape(job)), ignore_note);
}

}  // namespace redco
