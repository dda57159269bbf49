#include "core/runtime/job.h"

#include "core/data/batching.h"
#include "core/data/chat_source.h"
#include "core/data/files.h"
#include "core/plan/step.h"
#include "core/runtime/weights.h"
#include "core/store/hub_dataset.h"
#include "core/store/model_folder.h"

namespace redco {
namespace {

constexpr int64_t kDefaultMaxLength = 1024;

// Errors about a model or a tokenizer open with the line that names it.
ModelSource open_source(const JobSpec& spec, std::string_view key, const std::string& name, const std::string& revision,
                        const HubSettings& hub) {
  try {
    return {name, revision, hub};
  } catch (const Error& error) {
    throw Error(error.kind(), spec.at(key) + error.what());
  }
}

Config open_config(Job& job, const HubSettings& hub) {
  ModelSpec& model = job.spec.model;
  const auto locate = [spec = job.spec](std::string_view key) {
    return spec.where("model.config." + std::string(key));
  };
  if (model.path.empty()) return {"{}", job.spec.where("model.config"), model.config_json, locate};
  job.source = open_source(job.spec, "model", model.path, model.revision.value_or(""), hub);
  if (!job.source->commit().empty()) model.revision = job.source->commit();
  const Path file = job.source->folder() / kConfigName;
  return {read_file(file), file.string(), model.config_json, locate};
}

TokenizerSource open_tokenizer(const Job& job, const Config& config, const HubSettings& hub) {
  const std::optional<std::string>& name = job.spec.tokenizer;
  TokenizerSource tokenizer{.bytes = name == "bytes"};
  if (name && !tokenizer.bytes) tokenizer.folder = open_source(job.spec, "tokenizer", *name, "", hub).folder();
  if (!name && job.source) tokenizer.folder = job.source->folder();
  if (const std::optional<int64_t> end = config.token("eos_token_id");
      end && *end >= 0 && *end < job.model.vocab_size) {
    tokenizer.fallback_end_token = static_cast<int32_t>(*end);
  }
  return tokenizer;
}

ChatTemplateSource open_chat_template(const Job& job, const HubSettings& hub) {
  const JobSpec& spec = job.spec;
  ChatTemplateSource source;
  if (const std::optional<std::string>& name = spec.chat_template) {
    source = read_chat_template(
        Path(*name).is_absolute() ? Path(*name) : open_source(spec, "chat_template", *name, "", hub).folder());
    if (source.text.empty()) fail_input("{}{} has no chat template", spec.at("chat_template"), *name);
  } else if (!job.tokenizer.folder.empty() && !spec.dataset.paths.empty()) {
    source = read_chat_template(job.tokenizer.folder);
  }
  source.variables_json = spec.chat_template_kwargs_json.value_or("{}");
  return source;
}

// All that the data depends on.
Job open_model(JobSpec spec, const HubSettings& hub) {
  Job job{.spec = std::move(spec)};
  const Config config = open_config(job, hub);
  job.model = read_model(config);
  job.config_json = config.json();
  job.tokenizer = open_tokenizer(job, config, hub);
  job.chat_template = open_chat_template(job, hub);
  config.refuse_misspelt_overrides();
  if (job.spec.max_length > job.model.max_positions) {
    fail_input("{}max_length is {}, and the model has only {} positions; lower it", job.spec.at("max_length"),
               job.spec.max_length.value_or(0), job.model.max_positions);
  }
  return job;
}

void require_data(const JobSpec& spec) {
  if (!spec.dataset.paths.empty()) return;
  fail_input("the job names no data to train on; add 'dataset', with a file, a folder or a glob");
}

std::vector<Path> local_paths(std::span<const Path> paths, const HubSettings& hub) {
  std::vector<Path> local;
  for (const Path& path : paths) {
    const bool is_on_hub = path.string().starts_with(kHubScheme);
    const std::vector<Path> files = is_on_hub ? fetch_dataset_files(path, hub, is_named_like_data) : std::vector{path};
    local.insert(local.end(), files.begin(), files.end());
  }
  return local;
}

DatasetOptions dataset_options(const Job& job, const HubSettings& hub) {
  constexpr std::array kTurns = {TrainOn::assistant, TrainOn::last_assistant, TrainOn::all};
  const JobSpec& spec = job.spec;
  DatasetOptions options{.paths = local_paths(spec.dataset.paths, hub),
                         .columns = spec.dataset.columns,
                         .max_length = spec.max_length,
                         .model_max_length = job.model.max_positions,
                         .vocab_size = job.model.vocab_size,
                         .task = spec.task,
                         .tokenizer = job.tokenizer,
                         .cache_dir = spec.cache_dir / "tokens",
                         .chat_template = job.chat_template,
                         .train_on = kTurns.at(static_cast<size_t>(spec.dataset.train_on)),
                         .packing = spec.dataset.packing};
  if (spec.dataset.overlong) {
    constexpr std::array kRules = {Overlong::split, Overlong::truncate, Overlong::drop, Overlong::error};
    options.overlong = kRules.at(static_cast<size_t>(*spec.dataset.overlong));
  }
  return options;
}

void open_data(Job& job, Purpose purpose, const DatasetOptions& options, const Notify& notify) {
  JobSpec& spec = job.spec;
  RowLength row_length;
  if (purpose == Purpose::training) {
    job.dataset = prepare_dataset(options, notify);
    job.data = job.dataset->summary();
    row_length = job.dataset->row_length();
  } else {
    DatasetSurvey survey = survey_dataset(options, notify);
    job.data = std::move(survey.summary);
    row_length = std::move(survey.row_length);
  }
  const DatasetTotals& totals = job.data->totals;
  const BatchOrder order{totals.rows, spec.global_batch_size, spec.dataset.shuffle, static_cast<uint64_t>(spec.seed)};
  spec.max_length = job.data->max_length;
  job.shape = {std::min(spec.global_batch_size, totals.rows), job.data->longest_row, spec.dataset.packing};
  job.size = {
      .tokens_per_step = static_cast<double>(totals.tokens) / static_cast<double>(steps_per_epoch(order)),
      .steps = total_steps(order, {spec.num_train_epochs, spec.max_steps, spec.max_tokens}, totals.tokens, row_length),
      .is_estimated = job.data->estimated};
}

void assume_full_rows(Job& job) {
  JobSpec& spec = job.spec;
  spec.max_length = spec.max_length.value_or(std::min(kDefaultMaxLength, job.model.max_positions));
  job.shape = {spec.global_batch_size, *spec.max_length};
  const int64_t tokens = job.shape.rows * job.shape.length;
  job.size = {.tokens_per_step = static_cast<double>(tokens), .steps = spec.max_steps};
  if (spec.max_tokens) {
    const int64_t steps = ceil_div(*spec.max_tokens, tokens);
    job.size.steps = std::min(steps, spec.max_steps.value_or(steps));
  }
}

void settle_defaults(JobSpec& spec) {
  const bool is_new = spec.model.init == WeightInit::random;
  spec.task = TaskKind::causal_lm;
  spec.learning_rate = spec.learning_rate.value_or(is_new ? 1e-3 : 5e-5);
  spec.warmup_steps = spec.warmup_steps.value_or(is_new ? 0.01 : 0);
  if (is_new && !spec.save_dtype) spec.save_dtype = spec.precision;
}

}  // namespace

DatasetOptions open_dataset_options(JobSpec spec, const HubSettings& hub) {
  require_data(spec);
  return dataset_options(open_model(std::move(spec), hub), hub);
}

Job open_job(JobSpec spec, Purpose purpose, const HubSettings& hub, const Notify& notify,
             const PreparationProgress& progress) {
  if (purpose == Purpose::training) require_data(spec);
  Job job = open_model(std::move(spec), hub);
  if (job.spec.dataset.paths.empty()) {
    assume_full_rows(job);
  } else {
    DatasetOptions options = dataset_options(job, hub);
    options.progress = progress;
    open_data(job, purpose, options, notify);
  }
  settle_defaults(job.spec);
  job.step = build_training_step(job.model, job.shape, job.spec);
  return job;
}

void fetch_weights(Job& job) {
  if (!job.source || job.spec.model.init == WeightInit::random) return;
  job.source->fetch_weights();
  const SourceWeights weights(job.source->folder(), job.model, job.step.states);
  job.spec.save_dtype = job.spec.save_dtype.value_or(weights.dtype());
}

}  // namespace redco
