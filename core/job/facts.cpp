#include "core/job/facts.h"

#include "core/base/text.h"
#include "core/data/preparation/source.h"
#include "core/data/survey.h"
#include "core/job/base_tensors.h"
#include "core/job/guides.h"
#include "core/job/job_data.h"
#include "core/job/module_job.h"
#include "core/job/token_rows.h"
#include "core/spec/task_kind.h"
#include "core/store/model_folder.h"
#include "core/tasks/task.h"

namespace redco {
namespace {

void require_data(const JobSpec& spec) {
  if (spec.dataset.is_set()) return;
  fail_input("the job names no data; add 'dataset', with a file, a folder or a glob");
}

// Refuses a model with no head for classes, or with other classes than `wanted`.
void require_own_classes(const JobModel& job, TaskKind task, const std::vector<std::string>& wanted) {
  if (!task_of(task).data.has_classes()) {
    if (job.config.class_names.size() == 1) return;
    fail_input("{}this model has no head that gives one score. Train it first, or name another task.",
               job.spec.at("model"));
  }
  if (job.config.class_names.empty()) {
    fail_input("{}this model has no head for classes. Train it first, or name another task{}.", job.spec.at("model"),
               job.model.kind == ModelKind::encoder ? ", such as task: masked_lm" : "");
  }
  if (wanted == job.config.class_names) return;
  fail_input("{}the data has labels that are not among the model's {}, such as '{}'", job.spec.at("dataset"),
             counted(std::ssize(job.config.class_names), "label"), job.config.class_names[0]);
}

void refuse_idle_keys(const JobSpec& spec, TaskKind task) {
  if (spec.max_target_length && !task_of(task).data.has_targets()) {
    fail_input("{}max_target_length is for seq2seq, and this task is {}; remove it", spec.at("max_target_length"),
               name_of(task));
  }
  if (spec.loss_type && task != TaskKind::dpo)
    fail_input("{}loss_type is for dpo, and this task is {}; remove it", spec.at("loss_type"), name_of(task));
  if (spec.beta && task != TaskKind::dpo && task != TaskKind::grpo && task != TaskKind::distillation)
    fail_input("{}beta is for dpo, grpo and distillation, and this task is {}; remove it", spec.at("beta"),
               name_of(task));
  if (spec.beta == 0 && task == TaskKind::dpo) fail_input("{}for dpo, beta must be above 0", spec.at("beta"));
  if ((spec.generation.is_set() || spec.predict_with_generate == true) && !generates(task)) {
    const std::string_view key = spec.generation.is_set() ? "generation" : "predict_with_generate";
    fail_input("{}the task {} generates no text; remove '{}'", spec.at(key), name_of(task), key);
  }
}

void refuse_router_loss_without_experts(const JobSpec& spec, const Model& model) {
  if (spec.router_aux_loss_coef > 0 && !model.router_aux_loss_coef)
    fail_input("{}this model has no experts to balance; remove router_aux_loss_coef", spec.at("router_aux_loss_coef"));
}

void check_what_is_trained(const JobSpec& spec) {
  if (spec.model.quantize && !spec.lora.is_on())
    fail_input("{}quantized weights cannot be trained, only adapted; add lora: {{r: 16}}, or remove the key",
               spec.at("model.quantize"));
  if (!spec.model.freeze.empty() && spec.lora.is_on())
    fail_input(
        "{}LoRA freezes the whole model already. Remove model.freeze, and choose what is adapted with "
        "lora.target_modules or lora.layers_to_transform.",
        spec.at("model.freeze"));
}

void check_frozen_weights(const JobSpec& spec) {
  if (spec.model.quantize && spec.model.init == WeightInit::random)
    fail_input("{}only pretrained weights are quantized, and these are random; remove it", spec.at("model.quantize"));
  if (!spec.model.freeze.empty() && spec.model.init == WeightInit::random)
    fail_input("{}frozen weights would stay random; remove model.freeze", spec.at("model.freeze"));
  if (!spec.lora.is_on() || spec.model.init != WeightInit::random) return;
  fail_input("{}LoRA adapts pretrained weights, and these are random; remove 'lora'", spec.at("lora"));
}

void adopt_task(JobModel& model, TaskKind task, const std::vector<std::string>& class_names) {
  set_task(model, task, class_names);
  refuse_idle_keys(model.spec, task);
}

// Columns cannot tell these from the tasks that are inferred, so a model that was saved for one keeps it.
std::optional<TaskKind> task_to_read_for(const JobModel& model) {
  if (model.spec.task || !model.saved_task) return model.spec.task;
  const bool is_stated = !task_of(*model.saved_task).problem_type.empty() &&
                         Config(model.config.json, std::string(kConfigName)).has("problem_type");
  return is_stated ? model.saved_task : std::nullopt;
}

DataRequest request_of(const JobModel& model) {
  return {task_to_read_for(model), model.spec.max_length, model.spec.max_target_length, model.config.class_names};
}

DatasetOptions options_for(const JobModel& model, const DataRequest& request, const HubSettings& hub) {
  return with_data_files(reading_options(model.spec, model.model, model.text, request), model.spec.dataset, request,
                         hub);
}

// Pairs are for dpo, unless the model is a reward model already.
DataRequest with_reward_kept(const JobModel& model, DataRequest request, const HubSettings& hub) {
  if (request.task || model.saved_task != TaskKind::reward) return request;
  if (open_training_source(options_for(model, request, hub), ignore_note).task->kind == TaskKind::dpo)
    request.task = TaskKind::reward;
  return request;
}

DataFacts facts_of(const DataRequest& request, const Dataset& dataset) {
  return {request, dataset.summary(), dataset.row_source(), dataset.row_length(), dataset};
}

DataFacts read_text(const JobModel& model, const DataRequest& request, DataDepth depth, const JobIo& io) {
  DatasetOptions options = options_for(model, request, io.hub);
  options.progress = io.progress;
  if (depth == DataDepth::sample) {
    DatasetSurvey survey = survey_dataset(options, io.notify);
    return {request, std::move(survey.summary), std::move(survey.rows), std::move(survey.row_length)};
  }
  return facts_of(request, prepare_dataset(options, io.notify));
}

// A module's graph may depend on its data.
DataFacts read_data(JobModel& model, const DataRequest& request, DataDepth depth, const JobIo& io) {
  if (reads_dense_rows(model.spec))
    return facts_of(request, open_dense_dataset(model.spec, request, model.model, model.config.module, io));
  DataFacts facts = read_text(model, with_reward_kept(model, request, io.hub), depth, io);
  if (model.model.module == nullptr) return facts;
  fit_module_to_text(facts.summary.longest_row, model.model, model.config.module);
  facts.summary.task = TaskKind::module;
  return facts;
}

// A length is part of the token cache's key, so the run's is stated only if the default comes out as another.
DataFacts with_frozen_lengths(DataFacts data, JobModel& model, const JobSpec& frozen, DataDepth depth,
                              const JobIo& io) {
  DataRequest request = data.request;
  bool has_changed = false;
  const auto keep = [&](std::optional<int64_t>& asked, int64_t found, const std::optional<int64_t>& runs) {
    if (asked || !runs || runs == found) return;
    asked = runs;
    has_changed = true;
  };
  keep(request.max_length, data.summary.max_length, frozen.max_length);
  keep(request.max_target_length, data.summary.max_target_length, frozen.max_target_length);
  return has_changed ? read_data(model, request, depth, io) : std::move(data);
}

std::optional<WeightFiles> weights_at_hand(const JobModel& model) {
  if (!has_pretrained_weights(model.spec, model.sources)) return {};
  try {
    return WeightFiles(model.sources.base->folder());
  } catch (const Error&) {
    return {};  // they are still on the hub, or loading them reports what is wrong
  }
}

JobFacts with_fetched_weights(JobFacts facts) {
  const JobModel& model = facts.model;
  check_frozen_weights(model.spec);
  if (model.may_untie_head && has_pretrained_weights(model.spec, model.sources)) model.sources.base->fetch_weights();
  facts.weights = examine_weights(facts);
  return facts;
}

void gather_guides(JobFacts& facts, DataDepth depth, const HubSettings& hub) {
  for (JobModel& model : open_guides(facts.model, hub)) {
    JobFacts guide{std::move(model)};
    guide.data.request = request_of(guide.model);
    guide.weights = examine_weights(guide);
    facts.frozen.push_back(depth == DataDepth::whole ? with_fetched_weights(std::move(guide)) : std::move(guide));
  }
}

}  // namespace

JobFacts gather_for_training(JobSpec spec, DataDepth depth, const JobSpec* frozen, const JobIo& io) {
  if (depth == DataDepth::whole) require_data(spec);
  const bool has_data = spec.dataset.is_set();
  JobFacts facts{open_model(std::move(spec), io.hub, has_data)};
  JobModel& model = facts.model;
  gather_guides(facts, depth, io.hub);
  if (has_data) {
    facts.data = read_data(model, request_of(model), depth, io);
    // Only now is an inferred task known.
    if (drop_classes_of_other_task(model, facts.data.summary.task))
      facts.data = read_data(model, request_of(model), depth, io);
    if (frozen != nullptr) facts.data = with_frozen_lengths(std::move(facts.data), model, *frozen, depth, io);
    adopt_task(model, facts.data.summary.task, facts.data.summary.class_names);
  } else {
    const std::vector<std::string> two_classes{"0", "1"};
    const std::vector<std::string>& own = model.config.class_names;
    adopt_task(model, task_without_data(model), own.empty() ? two_classes : own);
  }
  refuse_router_loss_without_experts(model.spec, model.model);
  check_what_is_trained(model.spec);
  if (depth == DataDepth::whole) check_frozen_weights(model.spec);
  facts.added_tokens_in_data = find_added_tokens(model, facts.data.rows);
  facts.weights = examine_weights(facts);
  return facts;
}

JobFacts gather_for_evaluation(JobSpec spec, const JobIo& io) {
  require_data(spec);
  JobFacts facts{open_model(std::move(spec), io.hub, /*reads_text=*/true)};
  gather_guides(facts, DataDepth::whole, io.hub);
  DataRequest request = request_of(facts.model);
  request.is_held_out_alone = true;
  facts.data = read_data(facts.model, request, DataDepth::whole, io);
  const DatasetSummary& data = facts.data.summary;
  drop_classes_of_other_task(facts.model, data.task);
  if (takes_classes(data.task)) require_own_classes(facts.model, data.task, data.class_names);
  adopt_task(facts.model, data.task, data.class_names);
  return with_fetched_weights(std::move(facts));
}

JobFacts gather_for_prediction(JobSpec spec, const JobIo& io) {
  JobFacts facts{open_model(std::move(spec), io.hub, /*reads_text=*/true)};
  JobModel& model = facts.model;
  const TaskKind task = task_without_data(model);
  if (takes_classes(task)) require_own_classes(model, task, model.config.class_names);
  adopt_task(model, task, model.config.class_names);
  facts.data.request = request_of(model);
  return with_fetched_weights(std::move(facts));
}

WeightFacts examine_weights(const JobFacts& facts) {
  const JobModel& model = facts.model;
  const bool asks_about_head = model.may_untie_head && !takes_classes(task_without_data(model));
  const bool asks_about_tokens = !facts.added_tokens_in_data.empty() && stops_where_data_does(facts);
  const std::optional<WeightFiles> files = asks_about_head || asks_about_tokens ? weights_at_hand(model) : std::nullopt;
  if (!files) return {};
  WeightFacts found{.has_own_head = asks_about_head && stores_untied_head(model.model, *files)};
  if (asks_about_tokens) found.untrained_tokens = find_untrained(model.model, *files, facts.added_tokens_in_data);
  return found;
}

DatasetOptions open_dataset_options(JobSpec spec, const HubSettings& hub) {
  require_data(spec);
  const JobModel model = open_model(std::move(spec), hub, /*reads_text=*/true);
  return options_for(model, with_reward_kept(model, request_of(model), hub), hub);
}

bool has_unforeseen_head(const JobFacts& facts, const Manifest& checkpoint) {
  return facts.model.may_untie_head && !facts.weights.has_own_head && !facts.model.spec.lora.is_on() &&
         std::ranges::count(checkpoint.states, kHeadTensor, &SavedState::name) > 0;
}

}  // namespace redco
