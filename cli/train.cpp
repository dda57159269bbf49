// redco train. One process checks and plans the job, and hands the result to the ranks, which may include itself.
#include "core/runtime/train.h"

#include <malloc.h>

#include "backends/mpi/world.h"
#include "backends/threads/threads.h"
#include "cli/hardware.h"
#include "cli/hosts.h"
#include "cli/launch/binding.h"
#include "cli/launch/launcher.h"
#include "cli/launch/rank.h"
#include "cli/launch/stop_signals.h"
#include "cli/prepare.h"
#include "cli/progress.h"
#include "cli/step_watcher.h"
#include "cli/terminal.h"
#include "core/base/text.h"
#include "core/runtime/agreement.h"
#include "core/runtime/data_place.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

// How long a rank may be silent. Rank 0's setting holds, since mpirun does not pass variables on to other hosts.
double silence_seconds(World& world) {
  const char* variable = std::getenv("REDCO_HANG_SECONDS");
  const std::string text = world.broadcast(variable == nullptr || *variable == '\0' ? "30" : variable);
  const double seconds = parse_number(text).value_or(0);
  if (seconds < 1 || seconds > 1e7) fail_input("REDCO_HANG_SECONDS must be a number from 1 to 1e7, not '{}'", text);
  return seconds;
}

Watchdog start_watchdog(World& world) {
  return {world, silence_seconds(world), [](const std::string& message) { fail_hung_rank(message, print_error); }};
}

std::vector<std::string> command_line(const JobArguments& arguments, const StartOptions& options) {
  std::vector<std::string> words{"train"};
  if (options.restart) words.emplace_back("--restart");
  if (!options.resume_from.empty()) words.push_back("--resume-from=" + options.resume_from.string());
  if (!options.trace.empty()) words.push_back("--trace=" + options.trace.string());
  if (arguments.file) words.push_back(*arguments.file);
  words.insert(words.end(), arguments.overrides.begin(), arguments.overrides.end());
  return words;
}

// Each host reads the model and the data for itself, and its copy may differ.
Job open_same_job(const Orders& orders, World& world) {
  JobSpec spec = spec_from_yaml(orders.spec_yaml);
  require_shared_folder(world, spec.output_dir, orders.lock_token);
  Job job = open_job(std::move(spec), Purpose::training, hub_settings_from_environment(), [](const std::string&) {});
  require_agreement(world, {{"spec", to_yaml(job.spec)},
                            {"model config", job.config_json},
                            {"dataset", job.dataset ? fmt::format("{:016x}", digest_of(*job.dataset)) : ""},
                            {"plan", orders.plan_json + std::to_string(job.step.nodes.size())}});
  return job;
}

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

// Returns the exit code. `alone` is the communicator of a job with one rank.
int run_rank(const Orders& orders, World& world, Watchdog& watchdog, int threads, Communicator* alone,
             const Path& trace) {
  Job job = open_same_job(orders, world);
  const JobSpec& spec = job.spec;
  const RunStart start = find_start(job, orders.origin, world, print_note);
  if (needs_source_weights(job, start)) fetch_weights(job);
  // Reading the job leaves freed memory behind, which the plan does not count.
  malloc_trim(0);

  const Strategy strategy = read_strategy(orders.plan_json, kPlanName, job.step, backend_of(spec));
  Hardware hardware(spec, world, threads, alone, strategy.overlap);
  StepWatcher watcher(hardware.stopwatch(), world, trace);

  const int64_t steps = start.progress.total_steps;
  TrainingProgress progress(steps, whole_steps(spec.logging_steps, steps));
  const auto on_ready = [] {
    defer_stop_signals();
    report_training();
  };
  const TrainingHooks hooks{on_ready, stop_signal, std::bind_front(&StepWatcher::run_step, &watcher),
                            [&](const StepMetrics& step) { progress.show(step); }, print_note};
  const Rank rank{world, hardware.device(), hardware.communicator(), orders.snapshot_bytes};
  const RunEnd end = train(job, strategy, start, rank, watchdog, hooks);
  watcher.finish(read_predictions(orders.plan_json), end.summary);
  return report_end(spec, end, world);
}

// Under a starter that has not prepared the run, rank 0 does.
std::optional<PreparedRun> prepare_among_ranks(const JobArguments& arguments, const StartOptions& options, World& world,
                                               int threads) {
  require_agreement(world, {{"command line", join(command_line(arguments, options), " ")}});
  const JobSpec spec = load_spec(arguments.file, arguments.overrides);
  // A pipe can be read only once.
  const bool has_file = arguments.file && std::filesystem::is_regular_file(*arguments.file);
  require_agreement(world, {{"job file", has_file ? read_file(*arguments.file) : ""}});
  if (world.rank() != 0) return std::nullopt;
  if (!is_relayed() && spec.hosts != HostsSpec{})
    print_note("'hosts' is not used, since the ranks are started already");
  if (!is_relayed() && spec.max_restarts > 0) {
    print_note("max_restarts is not used, since only what started the ranks can start them again");
  }
  return prepare_run(spec, options, GivenRanks{world.size(), world.host_size(), threads});
}

int join_ranks(const RankIdentity& identity, const JobArguments& arguments, const StartOptions& options) {
  std::string orders = identity.starter == Starter::launcher ? attach_to_launcher() : "";
  const std::unique_ptr<World> world = join_mpi_world();
  const int threads = bind_rank(world->host_rank(), world->host_size(), notes_of(*world));
  require_agreement(*world, {{"version of redco", REDCO_VERSION}});
  Watchdog watchdog = start_watchdog(*world);
  std::optional<PreparedRun> run;
  if (identity.starter != Starter::launcher) {
    run = prepare_among_ranks(arguments, options, *world, threads);
    orders = world->broadcast(run ? pack(run->orders) : "");
  }
  const int exit_code =
      orders.empty() ? 0 : run_rank(unpack_orders(orders), *world, watchdog, threads, nullptr, options.trace);
  watchdog.stand_down();
  return exit_code;
}

int start_ranks(const JobSpec& spec, const JobArguments& arguments, const StartOptions& options) {
  if (spec.hosts != HostsSpec{}) return launch_ranks_on(place_ranks(spec), command_line(arguments, options));
  const std::optional<PreparedRun> run = prepare_run(spec, options, std::nullopt);
  if (!run) return 0;
  malloc_trim(0);
  // Even one rank needs a process of its own if it is to be started again.
  if (run->devices > 1 || spec.max_restarts > 0) {
    return launch_ranks(run->devices, command_line({}, {.trace = options.trace}), pack(run->orders));
  }
  const int threads = bind_rank(0, 1, print_note);
  int exit_code = 0;
  run_on_threads(1, [&](World& world, Communicator& alone) {
    Watchdog watchdog = start_watchdog(world);
    exit_code = run_rank(run->orders, world, watchdog, threads, &alone, options.trace);
  });
  return exit_code;
}

}  // namespace

int run_train(const JobArguments& arguments, const StartOptions& options) {
  catch_stop_signals();
  if (const std::optional<RankIdentity> identity = detect_rank()) return join_ranks(*identity, arguments, options);
  const JobSpec spec = load_spec(arguments.file, arguments.overrides);
  for (int restarts = 0;;) {
    try {
      // A later start goes on with the run that the first one began.
      return start_ranks(spec, arguments, restarts == 0 ? options : StartOptions{.trace = options.trace});
    } catch (const RankLost& lost) {
      if (restarts++ == spec.max_restarts) throw;
      print_note(fmt::format("restart {} of {}, because {}", restarts, spec.max_restarts, lost.what()));
    }
  }
}

}  // namespace redco
