// A spec with its model and data found, and its open defaults settled.
#pragma once

#include <optional>

#include "core/data/dataset.h"
#include "core/models/model.h"
#include "core/plan/plan_json.h"
#include "core/store/model_source.h"
#include "core/tasks/batch.h"

namespace redco {

enum class Purpose : uint8_t {
  dry_run,  // needs no data, and only surveys what there is
  training,
};

struct Job {
  JobSpec spec;
  std::optional<ModelSource> source;  // none for a model that is only a config
  std::string config_json;
  Model model;
  TokenizerSource tokenizer;
  ChatTemplateSource chat_template;  // looked for only if the job has data or names one
  std::optional<DatasetSummary> data;
  std::optional<Dataset> dataset;  // for training
  BatchShape shape;
  RunSize size;
  Graph step;
};

// The spec's precision is set already, since that depends on the machine. No weights are fetched.
Job open_job(JobSpec spec, Purpose purpose, const HubSettings& hub, const Notify& notify,
             const PreparationProgress& progress = {});

// What the job asks of its data, with any files from the hub fetched. The spec need not be settled.
DatasetOptions open_dataset_options(JobSpec spec, const HubSettings& hub);

// Brings a pretrained model's weights to this host, checks them, and settles `save_dtype`.
void fetch_weights(Job& job);

}  // namespace redco
