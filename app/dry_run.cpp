#include "app/dry_run.h"

#include "app/machine.h"
#include "app/next_start.h"
#include "app/stored_plan.h"
#include "core/job/resolve.h"
#include "core/run/resume.h"
#include "core/run/resumed_spec.h"
#include "core/run/save_room.h"

namespace redco {
namespace {

struct ForeseenStart {
  Cluster cluster;
  LoadedJob job;
  StartDecision decision;
};

ForeseenStart foresee_start(JobSpec spec, const std::optional<EarlierRun>& run, const Path& resume_from,
                            const JobIo& io) {
  const Path origin = adopt_origin(spec, resume_from, run);
  Cluster cluster = foresee_machine(spec, io.notify);
  JobFacts facts = gather_for_training(spec, DataDepth::sample, run ? &run->spec : nullptr, io);
  NextStart next = resolve_next_start(facts, run, origin);
  return {std::move(cluster), std::move(next.job), std::move(next.decision)};
}

PlannedJob plan_new_run(const JobSpec& spec, const Path& resume_from, const JobIo& io) {
  ForeseenStart start = foresee_start(spec, std::nullopt, resume_from, io);
  if (const auto* refused = std::get_if<RefusedStart>(&start.decision)) fail_input("{}", refused->reason);
  Plan plan = plan_job(start.job, start.cluster);
  return {std::move(start.job), std::move(plan)};
}

std::optional<MatchedRun> run_to_resume(const JobSpec& spec, const JobIo& io) {
  if (!spec.dataset.is_set() || spec.cluster.gpu || !holds_run(spec.output_dir)) return std::nullopt;
  try {
    return match_run(spec, read_earlier_run(spec.output_dir), DataDepth::sample, {io.hub});
  } catch (const Error& error) {
    io.notify(fmt::format("this is the plan for --restart, since the earlier run cannot be read: {}", error.what()));
    return std::nullopt;
  }
}

// Where training would refuse the job, a dry run goes on, since it may only be a question.
PlannedJob plan_next_start(const JobSpec& spec, const MatchedRun& matched, const Path& resume_from, const JobIo& io) {
  const auto plan_restart = [&](const RefusedStart& refused, const Notify& notify) {
    PlannedJob planned = plan_new_run(spec, resume_from, {io.hub, notify, io.progress});
    io.notify(fmt::format("{} holds a run with another {}, so this is the plan for --restart", spec.output_dir.string(),
                          refused.changes[0].key));
    return planned;
  };
  if (const auto refused = refuse_written_changes(matched.spec, matched.run)) return plan_restart(*refused, io.notify);
  ForeseenStart start = foresee_start(matched.spec, matched.run, resume_from, io);
  if (const auto* refused = std::get_if<RefusedStart>(&start.decision)) {
    // The notes on the machine and the data have been given.
    if (!refused->changes.empty()) return plan_restart(*refused, ignore_note);
    io.notify("training would be refused: " + refused->reason);
  } else if (std::holds_alternative<AlreadyFinished>(start.decision)) {
    io.notify(fmt::format("the run in {} is finished, so training would do nothing", spec.output_dir.string()));
  }

  std::optional<Plan> stored = stored_plan(start.job, start.cluster, matched.run, io.notify);
  if (stored) {
    io.notify(
        fmt::format("if the run in {} resumes, it keeps this plan; `redco train --dry-run --restart` searches anew",
                    spec.output_dir.string()));
  }
  Plan plan = stored ? std::move(*stored) : plan_job(start.job, start.cluster);
  return {std::move(start.job), std::move(plan)};
}

}  // namespace

PlannedJob plan_dry_run(const JobSpec& spec, const StartOptions& options, const Reporter& reporter) {
  const JobIo io = reporter.io();
  const std::optional<MatchedRun> matched = options.restart ? std::nullopt : run_to_resume(spec, io);
  PlannedJob planned =
      matched ? plan_next_start(spec, *matched, options.resume_from, io) : plan_new_run(spec, options.resume_from, io);
  reserve_snapshot(planned.plan, planned.job);
  return planned;
}

}  // namespace redco
