// A resolved job on one host: with its files open and its graphs built.
#pragma once

#include "core/data/dataset.h"
#include "core/data/queries.h"
#include "core/job/model_sources.h"
#include "core/job/resolved_job.h"
#include "core/tasks/task.h"

namespace redco {

struct LoadedJob : ResolvedJob {
  ModelSources sources;
  Model model;
  std::optional<Dataset> dataset;  // if `data.is_prepared`
  Workload workload;
  std::vector<LoadedJob> frozen_jobs;  // those of `frozen`
};

// What a rank does with the job that it is sent. A host that lacks the model's small files or the token cache makes
// its own copy, but nothing is decided again.
LoadedJob load_job(ResolvedJob resolved, const HubSettings& hub);

Workload workload_of(const LoadedJob& job);

// In the names of the states of one of `frozen_jobs`.
std::string role_of(const LoadedJob& job, size_t frozen);

// How its records are read, whatever their files.
DatasetOptions options_without_files(const LoadedJob& job);

// Those of a task that trains on its own answers. As in TRL, the model's own settings have no say in them.
DecodingRules sampling_rules(const LoadedJob& job);

Queries read_queries(const LoadedJob& job, const Path& input, const Notify& notify);

// By the job and the model's own settings, without what its tokenizer and its shapes add.
DecodingRules stated_decoding_rules(const LoadedJob& job);

Collation collation_of(const LoadedJob& job, BatchShape shape);

}  // namespace redco
