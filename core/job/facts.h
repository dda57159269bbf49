// Gathers what a job's defaults depend on: its model's config, its prepared data, and what any weights at hand show.
#pragma once

#include <set>

#include "core/data/dataset.h"
#include "core/job/job_model.h"
#include "core/store/checkpoint.h"

namespace redco {

// How to reach the hub, and who hears of the work.
struct JobIo {
  HubSettings hub;
  Notify notify = ignore_note;
  PreparationProgress progress;  // may be empty
};

// A dry run reads a sample and writes nothing. A real one fills the token cache.
enum class DataDepth : uint8_t { sample, whole };

// Empty but for `request` if the job reads no dataset.
struct DataFacts {
  DataRequest request;
  DatasetSummary summary;
  RowSource rows;
  RowLength row_length;            // empty if the summary is an estimate
  std::optional<Dataset> dataset;  // if all of it was read
};

// What a pretrained model's weights show that its config does not.
struct WeightFacts {
  bool has_own_head = false;           // although the config ties it
  std::set<int64_t> untrained_tokens;  // among `JobFacts::added_tokens_in_data`

  bool operator==(const WeightFacts&) const = default;
};

struct JobFacts {
  JobModel model;  // with the head of its task
  DataFacts data;
  std::vector<int64_t> added_tokens_in_data;  // looked for only if LoRA is to choose which tokens' rows it trains
  WeightFacts weights;
  std::vector<JobFacts> frozen;  // its teacher, or its reward models
};

// It fetches no weights, so that a job can be refused before a long download. If the job resumes a run, `frozen` is
// that run's spec, whose lengths hold where the job states none. A sample may be of no data at all.
JobFacts gather_for_training(JobSpec spec, DataDepth depth, const JobSpec* frozen, const JobIo& io);

// These two fetch the weights of a tied model.
JobFacts gather_for_evaluation(JobSpec spec, const JobIo& io);
JobFacts gather_for_prediction(JobSpec spec, const JobIo& io);

// It finds nothing in weights that have yet to be fetched.
WeightFacts examine_weights(const JobFacts& facts);

// What the job asks of its data, with any files from the hub fetched.
DatasetOptions open_dataset_options(JobSpec spec, const HubSettings& hub);

// A run that resumes may never fetch the weights that showed a head of their own, and its checkpoint then tells.
bool has_unforeseen_head(const JobFacts& facts, const Manifest& checkpoint);

}  // namespace redco
