#include "core/job/job_data.h"

#include <utility>

#include "core/data/readers/files.h"
#include "core/hub/dataset.h"
#include "core/job/named_splits.h"
#include "core/spec/task_kind.h"
#include "core/tasks/task.h"

namespace redco {
namespace {

void adopt_reading_keys(const DatasetSpec& dataset, DatasetOptions& options) {
  options.columns = dataset.columns;
  options.ignore_columns = dataset.ignore_columns;
  options.encoding = dataset.encoding;
  options.as_is = dataset.as_is;
  options.allow_unknown_tokens = dataset.allow_unknown_tokens;
  options.overlong = dataset.overlong;
  options.train_on = dataset.train_on;
  options.packing = dataset.packing;
  options.system = dataset.system.value_or("");
  options.weight = dataset.weight;
}

void refuse_shared_records(const DatasetOptions& options) {
  for (const FileRange& held_out : options.eval_ranges) {
    for (const FileRange& trained : options.ranges) {
      if (trained.path != held_out.path || trained.first >= held_out.end || held_out.first >= trained.end) continue;
      fail_input(
          "{}: dataset.split and dataset.eval_split both have its record {}. Part them, as in train[:90%] and "
          "train[90%:].",
          trained.path.string(), std::max(trained.first, held_out.first) + 1);
    }
  }
}

DatasetOptions with_files_of(const DatasetSpec& dataset, DatasetOptions options, const HubSettings& hub) {
  adopt_reading_keys(dataset, options);
  options.paths = dataset.has_named_splits() ? dataset.paths : local_paths(dataset.paths, DataUse::training, hub);
  options.eval_paths = dataset.eval_split ? dataset.paths : local_paths(dataset.eval_paths, DataUse::evaluation, hub);
  options.eval_fraction = dataset.eval_fraction.value_or(0);
  if (dataset.has_named_splits()) options.ranges = ranges_of_split(dataset, dataset.split.value_or("train"), hub);
  if (dataset.eval_split) options.eval_ranges = ranges_of_split(dataset, *dataset.eval_split, hub);
  refuse_shared_records(options);
  return options;
}

}  // namespace

std::vector<Path> local_paths(std::span<const Path> paths, DataUse use, const HubSettings& hub) {
  std::vector<Path> local;
  for (const Path& path : paths) {
    const bool is_on_hub = path.string().starts_with(kHubScheme);
    const std::vector<Path> files =
        is_on_hub ? fetch_dataset_files(path, use, hub, is_named_like_data) : std::vector{path};
    local.insert(local.end(), files.begin(), files.end());
  }
  return local;
}

DatasetOptions reading_options(const JobSpec& spec, const Model& model, const TextConfig& text,
                               const DataRequest& request) {
  DatasetOptions options{.max_length = request.max_length,
                         // A prompt leaves room for an answer.
                         .model_max_length = model.max_positions - (request.task == TaskKind::grpo ? 1 : 0),
                         .vocab_size = model.vocab_size,
                         .model_kind = model.module != nullptr ? ModelKind::decoder : model.kind,
                         .task = model.module != nullptr ? TaskKind::causal_lm : request.task,
                         .tasks = all_task_data(),
                         .max_target_length = request.max_target_length,
                         .class_names = request.class_names,
                         .tokenizer = text.tokenizer,
                         .cache_dir = spec.cache_dir / "tokens",
                         .chat_template = text.chat_template,
                         .rewards = spec.rollouts.rewards};
  adopt_reading_keys(spec.dataset, options);
  return options;
}

// A mixture's own options are those of its first part.
DatasetOptions with_data_files(DatasetOptions options, const DatasetSpec& dataset, const DataRequest& request,
                               const HubSettings& hub) {
  std::vector<DatasetOptions> parts;
  for (const DatasetSpec& source : dataset.sources()) parts.push_back(with_files_of(source, options, hub));
  options = parts[0];
  if (parts.size() > 1) {
    options.mix = std::move(parts);
  } else if (request.is_held_out_alone && !options.eval_paths.empty()) {
    options.paths = std::exchange(options.eval_paths, {});
    options.ranges = std::exchange(options.eval_ranges, {});
  }
  return options;
}

}  // namespace redco
