#include "app/prepare_run.h"

#include "app/next_start.h"
#include "app/stored_plan.h"
#include "core/base/staging.h"
#include "core/hub/dataset.h"
#include "core/job/resolve.h"
#include "core/job/source_weights.h"
#include "core/run/mlflow.h"
#include "core/run/resume.h"
#include "core/run/resumed_spec.h"
#include "core/run/run_inputs.h"
#include "core/run/run_lock.h"
#include "core/run/save_room.h"
#include "core/spec/yaml.h"
#include "core/store/checkpoint_export.h"

namespace redco {
namespace {

// An adapter's checkpoint lacks the base's weights, which may have been replaced in their folder since.
void check_base(const LoadedJob& job, const Path& checkpoint, bool is_own, const Notify& notify) {
  if (checkpoint.empty() || !holds_adapter(checkpoint) ||
      read_adapter_config(checkpoint).may_lie_over(job.config.adapter.base_digest))
    return;
  const std::string cause = fmt::format("{} was trained over other weights than {} now has", checkpoint.string(),
                                        job.config.adapter.base_model);
  if (is_own)
    fail_input("{}. Bring them back, start again with --restart, or go on in another output_dir with --resume-from.",
               cause);
  notify(cause);
}

// --restart renames the run's folder, which must not take the job's inputs, or the working folder, with it.
void refuse_to_move_inputs(const JobSpec& spec) {
  std::vector<Path> inputs{spec.teacher.path};
  for (const RewardSpec& reward : spec.rollouts.rewards) inputs.insert(inputs.end(), {reward.model, reward.folder});
  for (const DatasetSpec& source : spec.dataset.sources()) {
    inputs.insert(inputs.end(), source.paths.begin(), source.paths.end());
    inputs.insert(inputs.end(), source.eval_paths.begin(), source.eval_paths.end());
  }
  inputs.insert(inputs.end(), {spec.model.path, spec.model.eval_path, spec.model.weights, spec.tokenizer.value_or(""),
                               spec.chat_template.value_or(""), spec.plan, spec.cluster.path, spec.hosts.file,
                               std::filesystem::current_path()});
  const Path folder = std::filesystem::canonical(spec.output_dir);
  for (const Path& input : inputs) {
    if (!input.is_absolute() || !is_within(std::filesystem::weakly_canonical(input), folder)) continue;
    fail_input("--restart would rename {}, and the job needs {}. Set another output_dir.", spec.output_dir.string(),
               input.string());
  }
}

// A run's spec.yaml has absolute paths, so that of a copy names the original.
void refuse_copied_spec(const JobSpec& spec, const Path& job_file) {
  if (job_file.filename() != kSpecName || spec.where("output_dir") == kCommandLine) return;
  const Path home = follow_links(std::filesystem::absolute(job_file).parent_path());
  if (!holds_run(home) || home == follow_links(spec.output_dir)) return;
  fail_input("{}this spec was written when its run was in {}, and names the files there. Use the job's own file.",
             spec.at("output_dir"), spec.output_dir.string());
}

// Renames the folder. `origin` may lie within it, so its new place is returned. A job file within it is put back.
Path restart_folder(const Path& folder, const Path& origin, const Path& job_file, const Notify& notify) {
  const Path before = std::filesystem::canonical(folder);
  const Path job = job_file.empty() ? Path() : follow_links(job_file);
  const std::string job_text = is_within(job, before) && job != before / kSpecName ? read_file(job) : "";
  const Path aside = set_run_aside(folder);
  if (!job_text.empty()) {
    make_folder(job.parent_path());
    write_file(job, job_text);
  }
  notify(fmt::format("the earlier run is now in {}", aside.string()));
  return is_within(origin, before) ? std::filesystem::canonical(aside) / origin.lexically_relative(before) : origin;
}

std::shared_ptr<RunLock> claim_empty_folder(const Path& folder, const Notify& notify) {
  auto lock = std::make_shared<RunLock>(folder, notify);
  if (holds_run(folder)) fail_input("another job has just used {}; run this command again", folder.string());
  return lock;
}

// A job, with what it takes from its output_dir.
struct JobInFolder {
  JobSpec spec;
  std::shared_ptr<RunLock> lock;  // null if the folder holds no run
  std::optional<EarlierRun> run;  // the one to resume
  Path origin;
};

JobInFolder open_folder(JobSpec spec, const StartOptions& options, const JobIo& io) {
  const Path folder = spec.output_dir;
  refuse_copied_spec(spec, options.job_file);
  check_output_dir(spec);
  JobInFolder job{std::move(spec)};
  if (holds_run(folder)) {
    job.lock = std::make_shared<RunLock>(folder, io.notify);
    remove_partial_files(folder, io.notify);
    if (options.restart) refuse_to_move_inputs(job.spec);
  }
  if (job.lock && !options.restart) {
    MatchedRun matched = match_run(job.spec, read_earlier_run(folder), DataDepth::whole, io);
    job.spec = std::move(matched.spec);
    job.run = std::move(matched.run);
  } else {
    pin_hub_commits(job.spec.dataset, {}, io.hub);
  }
  job.origin = adopt_origin(job.spec, options.resume_from, job.run);
  if (const auto refused = job.run ? refuse_written_changes(job.spec, *job.run) : std::nullopt) {
    fail_input("{}", refused->reason);
  }
  return job;
}

Plan fitting_plan(const LoadedJob& job, const Cluster& cluster, const std::optional<EarlierRun>& run,
                  const Reporter& reporter) {
  std::optional<Plan> stored = run ? stored_plan(job, cluster, *run, reporter.note) : std::nullopt;
  Plan plan = stored ? std::move(*stored) : plan_job(job, cluster);
  if (!plan.fits()) reporter.refuse_plan(job, plan);
  return plan;
}

// A run with a checkpoint may have lost the model's files, and then keeps the digest that they had.
RunInputs inputs_to_record(const LoadedJob& job, const std::optional<EarlierRun>& run, int64_t step) {
  RunInputs inputs = inputs_of(job);
  if (run && inputs.model_digest.empty()) inputs.model_digest = run->inputs.model_digest;
  if (run)
    inputs.held_out_after_step =
        inputs.held_out_digest == run->inputs.held_out_digest ? run->inputs.held_out_after_step : step;
  return inputs;
}

}  // namespace

std::variant<PreparedRun, AlreadyFinished> prepare_run(JobSpec asked, const StartOptions& options,
                                                       const std::optional<GivenRanks>& given,
                                                       const Reporter& reporter) {
  const JobIo io = reporter.io();
  check_mlflow_server(asked);
  auto [spec, lock, run, origin] = open_folder(std::move(asked), options, io);
  const Cluster cluster = settle_machine(spec, given, reporter.note);
  JobFacts facts = gather_for_training(spec, DataDepth::whole, run ? &run->spec : nullptr, io);

  auto [job, folder, decision] = resolve_next_start(facts, run, origin);
  if (const auto* finished = std::get_if<AlreadyFinished>(&decision)) return *finished;
  RunStart start = start_of(decision);
  Plan plan = fitting_plan(job, cluster, run, reporter);

  // Only now is the download known to be worth it. In the rare case that the weights show a head or untrained tokens
  // that the job did not count on, it must pass the same checks with those.
  if (needs_source_weights(job, start)) {
    job.sources.base->fetch_weights();
    if (WeightFacts weights = examine_weights(facts); weights != facts.weights) {
      facts.weights = std::move(weights);
      job = resolve_training(facts);
      start = start_of(decide_start(outline_of(job), folder));
      plan = fitting_plan(job, cluster, run, reporter);
    }
    job = with_weights(std::move(job), start.checkpoint.empty() ? reporter.note : ignore_note);
  }
  for (const LoadedJob& frozen : job.frozen_jobs) fetch_checked_weights(frozen);
  job.spec.save_dtype = job.spec.save_dtype.value_or(start.manifest.model_dtype);
  check_base(job, start.checkpoint, /*is_own=*/start.checkpoint != origin, reporter.note);
  const int64_t snapshot_bytes = reserve_snapshot(plan, job);
  check_disk_room(job, start, plan.step_seconds, reporter.note);

  const RunInputs inputs = inputs_to_record(job, run, start.progress.step);
  if (lock && !run) origin = restart_folder(spec.output_dir, origin, options.job_file, reporter.note);
  if (!run) lock = claim_empty_folder(spec.output_dir, reporter.note);
  const JobPayload payload{job, rank_plan_of(job, plan, snapshot_bytes), lock->token(), origin};
  begin_run(job.spec, inputs, payload.plan.json, origin);
  RankLaunch launch{plan.devices(), to_bytes(payload), lock};
  return PreparedRun{{std::move(job), std::move(plan)}, std::move(launch)};
}

}  // namespace redco
