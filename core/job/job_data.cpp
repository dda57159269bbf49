#include "core/job/job_data.h"

#include <utility>

#include "core/data/readers/files.h"
#include "core/hub/dataset.h"
#include "core/spec/task_kind.h"
#include "core/tasks/task.h"

namespace redco {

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
  return {.columns = spec.dataset.columns,
          .ignore_columns = spec.dataset.ignore_columns,
          .encoding = spec.dataset.encoding,
          .as_is = spec.dataset.as_is,
          .allow_unknown_tokens = spec.dataset.allow_unknown_tokens,
          .overlong = spec.dataset.overlong,
          .max_length = request.max_length,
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
          .train_on = spec.dataset.train_on,
          .packing = spec.dataset.packing,
          .system = spec.dataset.system.value_or(""),
          .rewards = spec.rollouts.rewards};
}

DatasetOptions with_data_files(DatasetOptions options, const DatasetSpec& dataset, const DataRequest& request,
                               const HubSettings& hub) {
  options.paths = local_paths(dataset.paths, DataUse::training, hub);
  options.eval_paths = local_paths(dataset.eval_paths, DataUse::evaluation, hub);
  options.eval_fraction = dataset.eval_fraction.value_or(0);
  if (request.is_held_out_alone && !options.eval_paths.empty()) options.paths = std::exchange(options.eval_paths, {});
  return options;
}

}  // namespace redco
