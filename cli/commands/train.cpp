// redco train.
#include "core/train/train.h"

#include <malloc.h>

#include "app/launch/launcher.h"
#include "app/launch/rank.h"
#include "app/launch/stop_signals.h"
#include "app/outputs.h"
#include "app/prepare_run.h"
#include "app/ranks.h"
#include "app/replan.h"
#include "cli/commands.h"
#include "cli/output/progress.h"
#include "cli/output/report.h"
#include "cli/output/step_watcher.h"
#include "cli/output/terminal.h"
#include "cli/version.h"
#include "core/base/units.h"
#include "core/job/job_plan.h"
#include "core/job/module_job.h"
#include "core/job/source_weights.h"
#include "core/run/save_room.h"

namespace redco {
namespace {

int report_end(const JobSpec& spec, const RunEnd& end, World& world) {
  const RunSummary& summary = end.summary;
  if (world.rank() == 0 && end.stop_signal != 0) {
    print_status(
        fmt::format("stopped after step {}, which is saved; the same command goes on from there", summary.steps));
    report_stopped(end.stop_signal);
  } else if (world.rank() == 0) {
    print_result(fmt::format("trained {} steps in {}, in at most {} on a device; the model is in {}\n", summary.steps,
                             format_duration(summary.seconds), format_bytes(std::ranges::max(summary.peak_bytes)),
                             (spec.output_dir / kModelFolderName).string()));
  }
  return end.stop_signal == 0 ? 0 : 128 + end.stop_signal;
}

std::optional<RankLaunch> prepare_training(const StartOptions& options, const JobSpec& spec,
                                           const std::optional<GivenRanks>& given) {
  check_outputs({options.trace}, spec, {options.job_file});
  auto prepared = prepare_run(spec, options, given, terminal_reporter());
  if (const auto* finished = std::get_if<AlreadyFinished>(&prepared)) {
    print_result(fmt::format("this run is finished, after {} steps; the model is in {}\n", finished->steps,
                             (spec.output_dir / kModelFolderName).string()));
    if (finished->has_other_held_out_rows) {
      print_note("the data to evaluate on has changed since; `redco eval` measures the model on the new rows");
    }
    return std::nullopt;
  }
  auto& [planned, launch] = std::get<PreparedRun>(prepared);
  print_status(describe_run(planned.job, planned.plan));
  note_idle_devices(planned.job, planned.plan);
  return std::move(launch);
}

NewPlan plan_training_again(const LoadedJob& job, const Cluster& cluster) {
  Plan plan = plan_job(job, cluster);
  if (!plan.fits()) refuse_plan(job, plan);
  const int64_t snapshot_bytes = reserve_snapshot(plan, job);
  RankPlan for_ranks = rank_plan_of(job, plan, snapshot_bytes);
  write_file(job.spec.output_dir / kPlanName, for_ranks.json);
  print_status(describe_run(job, plan));
  return {std::move(for_ranks)};
}

int run_train_rank(const Path& trace, std::string_view payload, const RankSetting& setting) {
  World& world = setting.world;
  const JobPayload sent = payload_from(payload);
  LoadedJob loaded = load_sent_job(sent, world);
  const JobSpec& spec = sent.job.spec;
  const RunStart start = find_start(loaded, sent.origin, world, print_note);
  if (needs_source_weights(loaded, start)) fetch_checked_weights(loaded);
  // Reading the job leaves freed memory behind, which the plan does not count.
  malloc_trim(0);

  const int64_t steps = start.progress.total_steps;
  TrainingProgress progress(steps, whole_steps(spec.logging_steps, steps), reads_dense_rows(spec) ? "rows" : "tokens");
  const auto on_ready = [] {
    defer_stop_signals();
    report_training();
  };
  RunEnd end;
  const auto work = [&](const LoadedJob& job, const RankPlan& plan, const Strategy& strategy, Hardware& hardware,
                        const Rank& rank) {
    StepWatcher watcher(hardware.stopwatch(), world, trace);
    const TrainingHooks hooks{on_ready,
                              stop_signal,
                              std::bind_front(&StepWatcher::run_step, &watcher),
                              [&](const StepMetrics& step) { progress.show(step); },
                              show_evaluating,
                              show_evaluation,
                              print_note};
    end = train(job, strategy, start, rank, setting.watchdog, hooks);
    watcher.finish(read_predictions(plan.json), end.summary);
  };
  run_with_replanning(std::move(loaded), sent.plan, setting, plan_training_again, work);
  return report_end(spec, end, world);
}

RankCommand training_command(const JobArguments& arguments, const StartOptions& options) {
  std::vector<std::string> words{"train"};
  if (options.restart) words.emplace_back("--restart");
  if (!options.resume_from.empty()) words.push_back("--resume-from=" + options.resume_from.string());
  if (!options.trace.empty()) words.push_back("--trace=" + options.trace.string());
  return {words,
          arguments,
          build_name(),
          std::bind_front(prepare_training, options),
          std::bind_front(run_train_rank, options.trace),
          /*may_restart=*/true};
}

}  // namespace

int run_train(const JobArguments& arguments, const StartOptions& options) {
  catch_stop_signals();
  const Reporter reporter = terminal_reporter();
  if (detect_rank()) return run_on_ranks(training_command(arguments, options), reporter);
  const JobSpec spec = load_spec(arguments.file, arguments.overrides);
  for (int restarts = 0;;) {
    // A later start goes on with the run that the first one began.
    const StartOptions start =
        restarts == 0 ? options : StartOptions{.job_file = options.job_file, .trace = options.trace};
    try {
      return start_ranks(spec, training_command(arguments, start), reporter);
    } catch (const RankLost& lost) {
      if (restarts++ == spec.max_restarts) throw;
      print_note(fmt::format("restart {} of {}, because {}", restarts, spec.max_restarts, lost.what()));
    }
  }
}

}  // namespace redco
