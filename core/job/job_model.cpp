#include "core/job/job_model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/import/module.h"
#include "core/job/job_tokens.h"
#include "core/job/module_job.h"
#include "core/spec/task_kind.h"
#include "core/store/model_folder.h"
#include "core/store/sentence_files.h"
#include "core/tasks/task.h"
#include "core/workload/lora.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// The low-rank matrices that the job's adapter would have with these targets.
std::set<std::string> matrices_for(const JobModel& job, const LoraSpec& targets) {
  const TaskKind task = task_without_data(job);
  JobSpec spec{.task = task};
  spec.lora = with_defaults({.target_modules = targets.target_modules,
                             .modules_to_save = job.config.adapter.lora.modules_to_save,
                             .target_parameters = targets.target_parameters,
                             .use_dora = job.config.adapter.lora.use_dora,
                             .layers_to_transform = job.config.adapter.lora.layers_to_transform},
                            takes_classes(task));
  const BatchShape any_shape{.rows = 1, .length = 1, .target_length = 1, .classes = 2};
  std::set<std::string> names;
  for (const StateInfo& state : build_evaluation(job.model, any_shape, spec, WeightsAre::fixed).states) {
    if (state.stored && is_low_rank(state.stored->tensor)) names.insert(state.name);
  }
  return names;
}

// A saved adapter may spell its targets out in other words.
bool has_own_targets(const JobModel& job) {
  const LoraSpec& asked = job.spec.lora;
  const LoraSpec& own = job.config.adapter.lora;
  return (std::ranges::is_permutation(asked.target_modules, own.target_modules) &&
          asked.target_parameters == own.target_parameters) ||
         matrices_for(job, asked) == matrices_for(job, own);
}

// An adapter that is trained on keeps its own settings. The job may repeat its rank, scale and targets, but not change
// them.
void adopt_adapter(JobModel& job, const Path& folder) {
  JobSpec& spec = job.spec;
  const LoraSpec& own = job.config.adapter.lora;
  const auto refuse_other = [&](bool differs, std::string_view key) {
    if (!differs || spec.where(key).empty()) return;
    fail_input(
        "{}the adapter in {} has another {}. Remove the key to train it on, or merge it with `redco export "
        "--merge-lora`.",
        spec.at(key), folder.string(), key);
  };
  refuse_other(spec.lora.r != own.r, "lora.r");
  refuse_other(spec.lora.lora_alpha != own.lora_alpha, "lora.lora_alpha");
  refuse_other(spec.lora.use_rslora.value_or(false) != own.use_rslora.value_or(false), "lora.use_rslora");
  refuse_other(spec.lora.use_dora.value_or(false) != own.use_dora.value_or(false), "lora.use_dora");
  refuse_other(spec.lora.layers_to_transform != own.layers_to_transform, "lora.layers_to_transform");
  for (const char* key : {"lora.target_modules", "lora.target_parameters"})
    refuse_other(!spec.where(key).empty() && !has_own_targets(job), key);
  refuse_other(
      !std::ranges::all_of(spec.lora.modules_to_save,
                           [&](const std::string& name) { return std::ranges::count(own.modules_to_save, name) > 0; }),
      "lora.modules_to_save");
  const LoraSpec asked = std::exchange(spec.lora, own);
  if (asked.lora_dropout) spec.lora.lora_dropout = asked.lora_dropout;
  spec.lora.trainable_token_indices = asked.trainable_token_indices;  // `settle_token_rows` adds the adapter's own
}

void open_sources(JobModel& job, const HubSettings& hub) {
  ModelSpec& model = job.spec.model;
  job.sources.base = open_source(job.spec, "model", model.path, model.revision.value_or(""), hub);
  if (!job.sources.base->commit().empty()) model.revision = job.sources.base->commit();
  AdapterConfig& config = job.config.adapter = {model.path, model.revision};
  if (!holds_adapter(job.sources.base->folder())) return;
  config = read_adapter_config(job.sources.base->folder());
  if (std::error_code ignored;
      config.base_model.starts_with('/') && !std::filesystem::exists(config.base_model, ignored)) {
    fail_input("{}: its base model is not in {}. Put it there, or set base_model_name_or_path to where it is.",
               (job.sources.base->folder() / kAdapterConfigName).string(), config.base_model);
  }
  job.sources.adapter = std::exchange(
      job.sources.base, open_source(job.spec, "model", config.base_model, config.revision.value_or(""), hub));
  if (!job.sources.base->commit().empty()) config.revision = job.sources.base->commit();
}

Config open_config(const JobModel& job) {
  const auto locate = [spec = job.spec](std::string_view key) {
    return spec.where("model.config." + std::string(key));
  };
  const std::string& overrides = job.spec.model.config_json;
  if (!job.sources.base) return {"{}", job.spec.where("model.config"), overrides, locate};
  const Path adapted = job.sources.folder_with(kAdaptedConfigName);
  const Path file = adapted.empty() ? job.sources.base->folder() / kConfigName : adapted / kAdaptedConfigName;
  return {read_text_file(file), file.string(), overrides, locate};
}

// Several tasks share transformers' class. A reward model's config says no more than that it has one output.
TaskKind task_of_text_head(const Model& model, const Config& config, int64_t outputs) {
  const std::string problem = config.text("problem_type", "");
  for (const TaskKind task : tasks_of(model)) {
    if (!problem.empty() && task_of(task).problem_type == problem) return task;
  }
  if (outputs != 1) return TaskKind::classification;
  return model.kind == ModelKind::decoder ? TaskKind::reward : TaskKind::regression;
}

void read_head(JobModel& job, const Config& config) {
  const std::vector<std::string> saved = config.texts("architectures");
  for (const TaskKind task : tasks_of(job.model)) {
    if (!job.saved_task && std::ranges::count(saved, architecture_of(task, job.model)) > 0) job.saved_task = task;
  }
  if (const auto task = task_with_peft_type(job.config.adapter.task_type)) job.saved_task = task;
  if (!(job.saved_task && takes_classes(*job.saved_task)) && !config.has("num_labels")) return;
  job.config.class_names = config.texts("id2label");
  const int64_t count =
      config.size("num_labels", job.config.class_names.empty() ? 2 : std::ssize(job.config.class_names));
  if (count > 1 << 20) config.refuse("num_labels", "which is too many.");
  if (job.saved_task == TaskKind::classification) job.saved_task = task_of_text_head(job.model, config, count);
  if (count == std::ssize(job.config.class_names)) return;
  job.config.class_names.clear();
  for (int64_t id = 0; id < count; ++id) job.config.class_names.push_back(fmt::format("LABEL_{}", id));
}

std::vector<int64_t> read_end_tokens(const JobModel& job, const Config& config) {
  std::vector<int64_t> tokens = config.tokens("eos_token_id");
  if (const Path folder = job.sources.folder_with(kGenerationConfigName); !folder.empty()) {
    const Path file = folder / kGenerationConfigName;
    std::ranges::copy(Config(read_text_file(file), file.string()).tokens("eos_token_id"), std::back_inserter(tokens));
  }
  return tokens;
}

// An adapter of ours has the config that it was trained with, which was checked then.
void read_config(JobModel& job, const HubSettings& hub, bool reads_text) {
  const bool is_settled = job.spec.model.as_is || !job.sources.folder_with(kAdaptedConfigName).empty();
  Config config = open_config(job);
  if (!job.spec.model.as_is) config.merge_rotary_overrides();
  job.model = read_model(config);
  // Weights that bitsandbytes saved stay as it quantized them.
  if (job.spec.model.quantize && !job.model.nf4) {
    config.update(kNf4ConfigJson);
    job.model = read_model(config);
  }
  read_head(job, config);
  config.refuse_misspelt_overrides();
  if (!is_settled) config.refuse_unknown_keys();
  config.drop_disabled_keys();
  job.may_untie_head = !is_settled && !config.overrides("tie_word_embeddings") && !job.model.tied_names.empty();
  job.config.may_leave_tensors = is_settled || config.overrides("layer") || config.overrides("bias");

  job.own_end_tokens = read_end_tokens(job, config);
  job.config.base_vocab_size = job.model.vocab_size;
  if (job.sources.base && job.sources.adapter) {
    const Path file = job.sources.base->folder() / kConfigName;
    job.config.base_vocab_size = Config(read_text_file(file), file.string()).size("vocab_size", job.model.vocab_size);
  }
  open_tokens(job, config, hub, reads_text);
  job.model = read_model(config);
  job.config.json = config.json();
}

void open_module(JobModel& job, const HubSettings& hub, bool reads_text) {
  JobSpec& spec = job.spec;
  job.sources = open_module_sources(spec, job.config.adapter);
  job.config.module = {.file = spec.model.path, .eval_file = spec.model.eval_path, .is_private = spec.privacy.is_on()};
  job.model = model_of_module(job.config.module);
  std::vector<std::string> arguments;
  for (const DenseField& column : job.model.module->columns) arguments.push_back(column.name);
  for (const auto& [name, theirs] : spec.dataset.columns) {
    if (!spec.tokenizer && std::ranges::count(arguments, name) == 0)
      fail_input("{}forward takes no '{}'. Its arguments go on the left, and are: {}.", spec.at("dataset.columns"),
                 name, join(arguments, ", "));
  }
  job.config.base_vocab_size = job.model.vocab_size;
  job.config.may_leave_tensors = true;
  spec.task = spec.task.value_or(TaskKind::module);
  if (Config none("{}", spec.model.path); spec.tokenizer) open_tokens(job, none, hub, reads_text);
}

// An adapter's folder may stand for the module that it adapts.
void name_adapted_module(ModelSpec& model) {
  if (!Path(model.path).is_absolute() || !holds_adapter(model.path)) return;
  if (const ModelSpec base{read_adapter_config(model.path).base_model}; base.is_module())
    model.weights = std::exchange(model.path, base.path);
}

}  // namespace

JobModel open_model(JobSpec spec, const HubSettings& hub, bool reads_text) {
  JobModel job{.spec = std::move(spec)};
  name_adapted_module(job.spec.model);
  if (job.spec.model.is_module()) {
    open_module(job, hub, reads_text);
  } else {
    if (!job.spec.model.path.empty()) open_sources(job, hub);
    read_config(job, hub, reads_text);
  }
  job.config.saved_class_names = job.config.class_names;
  for (const auto& [key, length] :
       {std::pair{"max_length", job.spec.max_length}, {"max_target_length", job.spec.max_target_length}}) {
    if (length <= job.model.max_positions) continue;
    fail_input("{}{} is {}, and the model has only {} positions; lower it", job.spec.at(key), key, length.value_or(0),
               job.model.max_positions);
  }
  if (job.spec.task) {
    drop_classes_of_other_task(job, *job.spec.task);
    set_task(job, *job.spec.task, job.config.class_names);
  }
  if (job.sources.adapter) adopt_adapter(job, job.sources.adapter->folder());
  return job;
}

void untie_head(JobModel& job) {
  Config config(job.config.json, std::string(kConfigName));
  config.update(job.model.untying_json);
  job.model = read_model(config);
  job.config.json = config.json();
}

void set_task(JobModel& job, TaskKind task, std::vector<std::string> class_names) {
  if (std::ranges::count(tasks_of(job.model), task) == 0) {
    std::vector<std::string> tasks;
    for (const TaskKind each : tasks_of(job.model)) tasks.emplace_back(name_of(each));
    fail_input("{}this model cannot do {}; it can do {}", job.spec.at("task"), name_of(task), join(tasks, " and "));
  }
  job.spec.task = task;
  if (job.model.module != nullptr) return;
  adopt_loaded_names(task, job.model);
  if (!task_of(task).data.has_classes()) class_names.assign(takes_classes(task) ? 1 : 0, "LABEL_0");
  job.config.class_names = std::move(class_names);
  Config config(job.config.json, std::string(kConfigName));
  const std::string_view problem = task_of(task).problem_type;
  if (takes_classes(task) &&
      (!problem.empty() || config.text("problem_type", "single_label_classification") != "single_label_classification"))
    config.update(problem.empty() ? R"({"problem_type": null})" : fmt::format(R"({{"problem_type": "{}"}})", problem));
  // A language model that keeps its task also keeps `architectures`, as its config spells it.
  if (!takes_classes(task) && config.has("architectures") && job.saved_task.value_or(task) == task && generates(task))
    return;
  config.set_head(architecture_of(task, job.model), job.config.class_names);
  job.config.json = config.json();
}

TaskKind task_without_data(const JobModel& job) {
  if (job.spec.task) return *job.spec.task;
  if (job.saved_task == TaskKind::embedding && !job.sources.folder_with(kSentenceModulesName).empty())
    return TaskKind::embedding;
  if (job.saved_task && (!task_of(*job.saved_task).is_pretraining || job.sources.adapter)) return *job.saved_task;
  return tasks_of(job.model).front();
}

bool drop_classes_of_other_task(JobModel& job, TaskKind task) {
  const bool are_others =
      job.saved_task && takes_classes(*job.saved_task) && takes_classes(task) && *job.saved_task != task;
  return are_others && !std::exchange(job.config.class_names, {}).empty();
}

}  // namespace redco
