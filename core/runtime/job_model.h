// The model that a spec names, with any adapter over it and what reads its input.
#pragma once

#include <optional>

#include "core/data/dataset_types.h"
#include "core/models/model.h"
#include "core/store/adapter.h"
#include "core/store/model_source.h"

namespace redco {

struct JobModel {
  JobSpec spec;
  std::optional<ModelSource> source;   // none for a model that is only a config
  std::optional<ModelSource> adapter;  // if `model` names one; `source` is then its base
  AdapterConfig adapter_config;        // its base's name and revision are set for any model
  std::string config_json;
  Model model;
  std::vector<std::string> class_names;  // of its head, if it has one
  std::optional<TaskKind> saved_task;    // these two are as its files have them
  std::vector<std::string> saved_class_names;
  TokenizerSource tokenizer;
  ChatTemplateSource chat_template;

  // Of the adapter's folder and the source's, the first that has this file. Empty if neither does.
  Path folder_with(std::string_view file) const;
};

// The chat template is looked for only if the job names one, or `reads_text`.
JobModel open_model(JobSpec spec, const HubSettings& hub, bool reads_text);

// Refuses a task that the model cannot do, and makes its config that of the task's head.
void set_task(JobModel& job, TaskKind task, std::vector<std::string> class_names);

// The spec's, or else the one that the model's kind or files tell.
TaskKind task_without_data(const JobModel& job);

}  // namespace redco
