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
  std::optional<DatasetSummary> data;
  std::optional<Dataset> dataset;  // for training
  BatchShape shape;
  RunSize size;
  Graph step;
};

// The spec's precision is set already, since that depends on the machine. No weights are fetched.
Job open_job(JobSpec spec, Purpose purpose, const HubSettings& hub, const Notify& notify);

// Brings a pretrained model's weights to this host, checks them, and settles `save_dtype`.
void fetch_weights(Job& job);

}  // namespace redco
