#include "core/job/start.h"

#include <fmt/ranges.h>

#include <map>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/batching.h"

namespace redco {
namespace {

template <typename... Arguments>
RefusedStart refusal(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return {fmt::format(format, std::forward<Arguments>(arguments)...)};
}

std::optional<RefusedStart> refuse_changes(const JobSpec& spec, std::vector<SpecChange> changes) {
  if (changes.empty()) return std::nullopt;
  std::string lines;
  for (const auto& [key, before, after] : changes) {
    lines += fmt::format("\n         {}{} was {}, and is now {}", spec.at(key), key,
                         before.empty() ? "not set" : before, after.empty() ? "not set" : after);
  }
  // A checkpoint's states are those of its model, adapter, optimizer and precision.
  const bool has_other_states = std::ranges::any_of(changes, [](const SpecChange& change) {
    const std::string both = change.before + change.after;
    return change.key == "model.freeze" || change.key == "lora.r" || change.key == "optim" ||
           (change.key == "precision" && both.find("bf16_true") != kNowhere);
  });
  RefusedStart refused = refusal(
      "{} holds a run that this job differs from:{}\n"
      "       Change that back to resume it, add --restart to rename it and start again, or branch off in another\n"
      "       output_dir {}.",
      spec.output_dir.string(), lines,
      has_other_states ? "from the model that `redco export` makes of it" : "with --resume-from");
  refused.changes = std::move(changes);
  return refused;
}

// Only a new run is held to this. One that has begun may be ended early, and goes on with the schedule that it has.
std::optional<RefusedStart> refuse_long_warmup(const JobOutline& job) {
  if (!job.size.steps) return std::nullopt;
  const int64_t warmup_steps = whole_steps(job.spec.warmup_steps.value_or(0), *job.size.steps);
  if (warmup_steps <= *job.size.steps) return std::nullopt;
  return refusal(
      "{}warmup_steps is {}, and the run has only {}{}, so the rate would never reach learning_rate. Lower it, give "
      "a fraction of the run such as warmup_steps: 0.1, or make the run longer",
      job.spec.at("warmup_steps"), format_count(warmup_steps), job.size.is_estimated ? "about " : "",
      counted(*job.size.steps, "step"));
}

// False if either is unknown.
bool is_other_digest(const std::string& saved, const std::optional<uint64_t>& now) {
  return !saved.empty() && now && saved != digest_text(*now);
}

std::optional<RefusedStart> refuse_other_job(const JobOutline& job, const EarlierRun& run) {
  if (auto refused = refuse_changes(job.spec, forbidden_changes(run.spec, job.spec))) return refused;
  if (!is_other_digest(run.inputs.data_digest, job.data_digest)) return std::nullopt;
  return refusal(
      "the data or its tokenizer has changed since the run in {} began. Bring it back as it was, start again with "
      "--restart, or go on in another output_dir with --resume-from.",
      job.spec.output_dir.string());
}

// Empty if the checkpoint has just the job's states.
std::string describe_other_states(const JobOutline& job, const Manifest& manifest) {
  std::map<std::string, SavedState> unused;
  for (const SavedState& state : manifest.states) unused.emplace(state.name, state);
  for (const SavedState& state : job.states) {
    const auto saved = unused.extract(state.name);
    if (!saved) return fmt::format("it lacks '{}'", state.name);
    if (const DType dtype = saved.mapped().dtype; dtype != state.dtype) {
      return fmt::format("its '{}' is {}, and the job's is {}", state.name, name_of(dtype), name_of(state.dtype));
    }
    if (saved.mapped().shape == state.shape) continue;
    return fmt::format("its '{}' is [{}], and the job's is [{}]", state.name, fmt::join(saved.mapped().shape, ", "),
                       fmt::join(state.shape, ", "));
  }
  for (const auto& [name, state] : unused) {
    if (state.stored) return fmt::format("it has a '{}', which the job does not train", name);
  }
  return "";
}

RefusedStart refuse_other_data(const FoundCheckpoint& checkpoint) {
  if (checkpoint.manifest.format == 1) {
    return refusal(
        "the data has changed since {} was saved, or the redco that saved it read the data wrongly (see "
        "CHANGELOG.md). Start again with --restart, or go on in another output_dir with --resume-from.",
        checkpoint.path.string());
  }
  return refusal(
      "the data or its tokenizer has changed since {} was saved. Bring the old one back, start again with "
      "--restart, or go on in another output_dir with --resume-from.",
      checkpoint.path.string());
}

// Epochs and tokens measure the data, and with another batch size the same place in the data is another step.
int64_t total_steps_from(const JobOutline& job, const RunProgress& progress) {
  const int64_t steps = job.size.steps.value_or(0);
  if (steps == job.spec.max_steps) return steps;
  const int64_t shifted = steps + progress.step - step_at(batch_order(job.spec, job.rows), progress.rows_seen);
  return std::min(shifted, job.spec.max_steps.value_or(shifted));
}

// A change to either key changes the model that is delivered, which the last checkpoint can still give.
bool is_finished(const JobOutline& job, const EarlierRun& run, int64_t total_steps) {
  return run.finished_steps == total_steps && run.spec.load_best_model_at_end == job.spec.load_best_model_at_end &&
         run.spec.save_dtype == job.spec.save_dtype;
}

}  // namespace

StartDecision decide_start(const JobOutline& job, const FolderFacts& folder) {
  const JobSpec& spec = job.spec;
  if (const auto refused = folder.run ? refuse_other_job(job, *folder.run) : refuse_long_warmup(job)) return *refused;
  if (!folder.checkpoint_error.empty()) return RefusedStart{folder.checkpoint_error};
  StartDecision decision =
      folder.checkpoint ? decide_start_at(job, *folder.checkpoint) : FreshStart{job.size.steps.value_or(0)};
  if (!folder.run || std::holds_alternative<RefusedStart>(decision)) return decision;

  const EarlierRun& run = *folder.run;
  if (const int64_t steps = start_of(decision).progress.total_steps; is_finished(job, run, steps)) {
    return AlreadyFinished{steps, is_other_digest(run.inputs.held_out_digest, job.held_out_digest)};
  }
  if (run.spec.save_dtype != spec.save_dtype && folder.has_best_model) {
    return refusal(
        "{}the best step's model is saved already, and cannot change its type; turn load_best_model_at_end off to get "
        "the last step's",
        spec.at("save_dtype"));
  }
  if (run.finished_steps && !folder.has_checkpoints) {
    return refusal(
        "{} holds a finished run with no checkpoint to go on from. Set another output_dir, or add --restart.",
        spec.output_dir.string());
  }
  return decision;
}

StartDecision decide_start_at(const JobOutline& job, const FoundCheckpoint& checkpoint) {
  const auto& [path, manifest, is_own] = checkpoint;
  if (const std::string difference = describe_other_states(job, manifest); !difference.empty()) {
    return refusal(
        "{} is of another model or optimizer: {}. To start from its weights alone, make a model of it with "
        "`redco export`.",
        path.string(), difference);
  }
  if (!is_own && job.spec.privacy.is_on()) {
    return refusal(
        "{}{} does not say which privacy.noise_multiplier and global_batch_size its steps had, so a branch could not "
        "count their epsilon. Make its own run longer, or "
        "start from the model that `redco export` makes of it and add the two runs' epsilons and deltas.",
        job.spec.at("privacy.noise_multiplier"), path.string());
  }
  RunProgress progress = manifest.progress;
  if (!is_own) progress.seconds = 0;
  if (job.data_digest && job.data_digest != manifest.data_digest) {
    if (is_own) return refuse_other_data(checkpoint);
    progress.rows_seen = 0;
  }
  progress.total_steps = total_steps_from(job, progress);
  // A run may have only its model left to save, but a branch must take a step.
  if (progress.total_steps < progress.step + (is_own ? 0 : 1)) {
    return refusal(
        "{} is at step {}, and the job ends at step {}. Steps count on from a checkpoint, so make the run longer.",
        path.string(), progress.step, progress.total_steps);
  }
  return ResumedStart{{path, manifest, progress}};
}

std::optional<RefusedStart> refuse_written_changes(const JobSpec& spec, const EarlierRun& run) {
  std::vector<SpecChange> changes = forbidden_changes(run.spec, spec);
  // The model's files give a revision its commit, and an adapter its settings.
  std::erase_if(changes, [&](const SpecChange& change) {
    return spec.where(change.key).empty() || change.key.ends_with(".revision") || change.key == "reward" ||
           change.key.starts_with("lora.");
  });
  return refuse_changes(spec, std::move(changes));
}

RunStart start_of(const StartDecision& decision) {
  if (const auto* refused = std::get_if<RefusedStart>(&decision)) fail_input("{}", refused->reason);
  if (const auto* resumed = std::get_if<ResumedStart>(&decision)) return resumed->start;
  return {.progress = {.total_steps = std::get<FreshStart>(decision).total_steps}};
}

}  // namespace redco
