#include "core/run/export.h"

#include <algorithm>

#include "core/base/encoding.h"
#include "core/base/staging.h"
#include "core/job/model_files.h"
#include "core/job/resolve.h"
#include "core/job/source_weights.h"
#include "core/run/best_step.h"
#include "core/run/merge.h"
#include "core/run/run_folder.h"
#include "core/run/run_inputs.h"
#include "core/store/checkpoint_folder.h"
#include "core/store/model_folder.h"
#include "core/store/model_swap.h"
#include "core/store/safetensors.h"
#include "core/store/state_dict.h"

namespace redco {
namespace {

namespace fs = std::filesystem;

bool is_checkpoint(const Path& folder) { return is_there(folder / kManifestName); }
bool is_state_dict(const Path& folder) { return is_there(folder / kWeightsName) && !is_there(folder / kConfigName); }
bool is_model(const Path& folder) {
  return is_there(folder / kConfigName) || holds_adapter(folder) || is_state_dict(folder);
}

// That of the run which a checkpoint or a model belongs to, or else the defaults.
JobSpec spec_of(const Path& source) {
  if (is_checkpoint(source)) {
    for (const SavedFile& file : read_manifest(source).files) {
      if (file.name == kSpecName) verify_file(source, file);
    }
    return load_spec(source / kSpecName, {});
  }
  const Path run = (fs::absolute(source) / "..").lexically_normal();
  return holds_run(run) ? read_earlier_run(run).spec : JobSpec();
}

// The step of the model that a run delivers, if model/ holds that: its best so far, or its last.
std::optional<int64_t> delivered_step(const Path& run) {
  const std::optional<BestStep> best = read_best_step(current_model(run / kModelFolderName));
  if (!holds_run(run)) return best ? std::optional(best->step) : std::nullopt;
  const EarlierRun earlier = read_earlier_run(run);
  return best && earlier.spec.load_best_model_at_end ? best->step : earlier.finished_steps;
}

// The checkpoint's job, if it lacks parts of a whole model, which are never trained and so come from the run's source.
std::optional<JobSpec> spec_if_partial(const Path& checkpoint) {
  if (holds_adapter(checkpoint)) return std::nullopt;
  for (const SavedFile& file : read_manifest(checkpoint).files) {
    if (file.name == kConfigName || file.name == kSpecName) verify_file(checkpoint, file);
  }
  const Path config = checkpoint / kConfigName;
  JobSpec spec = load_spec(checkpoint / kSpecName, {});
  const bool is_whole = spec.model.freeze.empty() && !spec.model.is_module() &&
                        read_model(Config(read_text_file(config), config.string())).carried_prefixes.empty();
  return is_whole || spec.model.init == WeightInit::random ? std::nullopt : std::optional(std::move(spec));
}

bool has_lost_source(const Path& checkpoint) {
  try {
    const std::optional<JobSpec> spec = spec_if_partial(checkpoint);
    return spec && !describe_lost_source(checkpoint, spec->model).empty();
  } catch (const DamagedCheckpoint&) {
    return false;  // exporting it says so
  }
}

// What to export of a run, and then what to fall back on if that is damaged.
std::vector<Path> sources_in_run(const Path& run, const ExportOptions& options, const Notify& notify) {
  const Path model = current_model(run / kModelFolderName);
  const std::optional<int64_t> step = delivered_step(run);
  if (!step) {
    const std::vector<Path> checkpoints = list_checkpoints(run);
    return checkpoints.empty() && is_model(model) ? std::vector{model} : checkpoints;
  }
  // Only a checkpoint has the weights as they were before they were rounded.
  const Path checkpoint = checkpoint_of(run, *step);
  if (!options.dtype) return {model};
  if (is_checkpoint(checkpoint) && !has_lost_source(checkpoint)) return {checkpoint, model};
  notify(fmt::format("step {} has no {}checkpoint, so the weights are as model/ has them", *step,
                     is_checkpoint(checkpoint) ? "source model for its " : ""));
  return {model};
}

std::vector<Path> find_sources(const Path& source, const ExportOptions& options, const Notify& notify) {
  std::error_code ignored;
  std::vector<Path> sources;
  if (!is_checkpoint(source) && fs::is_directory(source, ignored)) sources = sources_in_run(source, options, notify);
  if (sources.empty() && (is_checkpoint(source) || is_model(source))) sources = {source};
  if (!sources.empty()) return sources;
  fail_input("{} is neither a checkpoint with a {}, nor a model, nor a run that has one of them", source.string(),
             kManifestName);
}

void export_whole_checkpoint(const Path& checkpoint, const Path& folder, const WeightFormat& format,
                             const HubSettings& hub) {
  std::optional<JobSpec> spec = spec_if_partial(checkpoint);
  if (!spec) return export_checkpoint(checkpoint, folder, format);
  if (const std::string loss = describe_lost_source(checkpoint, spec->model); !loss.empty()) {
    fail_input("{} lacks the weights that are never trained, which come from the run's source, and {}. Bring it back.",
               checkpoint.string(), loss);
  }
  spec->dataset = {};
  const LoadedJob job = resolve_training(gather_for_training(*spec, DataDepth::sample, nullptr, {hub}));
  export_checkpoint(checkpoint, folder, format,
                    carried_tensors(job, format.dtype.value_or(read_manifest(checkpoint).model_dtype)));
  complete_weights(job, folder, format.dtype);
}

void export_source(const Path& source, const Path& folder, const ExportOptions& options, const HubSettings& hub) {
  if (options.merges_lora && !holds_adapter(source)) {
    fail_input("{} was not trained with LoRA; leave out --merge-lora", source.string());
  }
  const JobSpec spec = spec_of(source);
  const WeightFormat format{options.dtype, static_cast<uint64_t>(spec.seed)};  // so that it rounds as model/ does
  const Path module = spec.model.is_module() && !spec.model.weights.empty() ? spec.model.path : "";
  // A folder that is there may be a mount point or the shell's own, so it is filled and not replaced.
  const bool fills_folder = is_there(folder);
  const Staging staging(fills_folder ? folder / kModelFolderName : folder);
  if (!options.merges_lora && is_checkpoint(source)) {
    export_whole_checkpoint(source, staging.contents(), format, hub);
  } else if (is_state_dict(source)) {
    make_folder(staging.contents());
    complete_state_dict(staging.contents(), source / kWeightsName, source / kWeightsName, format.dtype);
  } else if (!options.merges_lora) {
    export_model(source, staging.contents(), format);
  } else if (is_checkpoint(source)) {
    export_checkpoint(source, staging.scratch(), {DType::f32});
    merge_adapter(staging.scratch(), module, staging.contents(), format, hub);
  } else {
    merge_adapter(source, module, staging.contents(), format, hub);
  }
  if (!fills_folder) return staging.commit();
  // The config moves last, so that a folder that is half filled does not pass for a model.
  const auto is_config = [](const Path& file) {
    return file.filename() == kConfigName || file.filename() == kAdapterConfigName;
  };
  std::vector<Path> files(fs::directory_iterator(staging.contents()), {});
  std::ranges::sort(files, {}, is_config);
  for (const Path& file : files) rename_durably(file, folder / file.filename());
  if (!options.merges_lora) relocate_adapter(source, folder);
}

}  // namespace

Path export_to_folder(const Path& source, const Path& output, const ExportOptions& options, const HubSettings& hub,
                      const Notify& notify) {
  const Path folder = follow_links(output);
  remove_abandoned_stagings(folder);
  std::error_code error;
  if (is_there(folder) && (!fs::is_directory(folder, error) || !fs::is_empty(folder, error))) {
    fail_input("{} is there already, and redco never overwrites it; name a new folder", output.string());
  }
  const std::vector<Path> sources = find_sources(source, options, notify);
  for (auto next = sources.begin();; ++next) {
    try {
      export_source(*next, folder, options, hub);
      return *next;
    } catch (const DamagedCheckpoint& damage) {
      if (next + 1 == sources.end()) fail_input("the checkpoint is damaged: {}", damage.what());
      notify(fmt::format("a checkpoint is damaged, so {} is used: {}", (next + 1)->string(), damage.what()));
    }
  }
}

}  // namespace redco
