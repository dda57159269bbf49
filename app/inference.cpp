#include "app/inference.h"

#include <malloc.h>

#include <algorithm>

#include "app/replan.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/hub/dataset.h"
#include "core/job/job_plan.h"
#include "core/job/module_job.h"
#include "core/job/resolve.h"
#include "core/job/source_weights.h"
#include "core/run/resumed_spec.h"
#include "core/run/run_folder.h"
#include "core/runtime/initial_states.h"
#include "core/runtime/rank.h"
#include "core/runtime/state_pieces.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

bool is_on_command_line(const JobSpec& spec, std::string_view key) {
  return std::ranges::any_of(spec.origins.places, [&](const auto& entry) {
    return entry.first.starts_with(key) && entry.second == kCommandLine;
  });
}

// A job file serves training too, so only what was typed for this command is worth a note.
void note_unused(const JobSpec& spec, std::initializer_list<std::string_view> keys, std::string_view reason,
                 const Notify& notify) {
  std::vector<std::string> typed;
  for (const std::string_view key : keys) {
    if (is_on_command_line(spec, key)) typed.emplace_back(key);
  }
  if (!typed.empty()) notify(fmt::format("not using {}, {}", join(typed, ", "), reason));
}

void choose_model(JobSpec& spec, bool reads_data, const Reporter& reporter) {
  note_unused(spec,
              {"lora", "model.freeze", "tactics", "plan", "parallel.context", "parallel.zero", "parallel.sequence",
               "parallel.recompute", "parallel.micro_batch_size", "parallel.schedule", "parallel.virtual_stages",
               "parallel.offload", "parallel.overlap"},
              "since only training does", reporter.note);
  spec.lora = {};
  spec.model.freeze.clear();
  std::erase_if(spec.origins.places, [](const auto& entry) { return entry.first.starts_with("lora"); });
  const Path trained = spec.output_dir / kModelFolderName;
  std::error_code ignored;
  if (!is_on_command_line(spec, "model.path") && std::filesystem::is_directory(trained, ignored)) {
    note_unused(spec, {"model.revision", "model.init"}, "since the model is the trained one", reporter.note);
    spec = inherit_reading(spec, reads_data && !is_on_command_line(spec, "dataset"), reporter.io().hub);
    if (spec.model.is_module() && !is_on_command_line(spec, "model.weights")) spec.model.weights = trained;
    if (!spec.model.is_module())
      spec.model = {.path = trained,
                    .config_json = is_on_command_line(spec, "model.config") ? spec.model.config_json : "{}",
                    .as_is = spec.model.as_is,
                    .quantize = is_on_command_line(spec, "model.quantize") ? spec.model.quantize : std::nullopt};
    reporter.status(
        fmt::format("using the trained model in {}", (spec.model.is_module() ? spec.model.weights : trained).string()));
  } else if (spec.model.init == WeightInit::random) {
    reporter.status(fmt::format("using random weights, since {} holds no trained model", spec.output_dir.string()));
  } else {
    reporter.status(fmt::format("using the model {}", spec.model.path));
  }
}

Cluster settle_inference(JobSpec& spec, bool reads_data, const std::optional<GivenRanks>& given,
                         const Reporter& reporter) {
  spec.plan.clear();  // it would fix the number of devices
  spec.parallel.offload.reset();
  spec.tactics.clear();
  Cluster cluster = settle_machine(spec, given, reporter.note);
  choose_model(spec, reads_data, reporter);
  return cluster;
}

void require_fit(const LoadedJob& job, const Plan& plan) {
  if (plan.fits()) return;
  throw Error(
      ErrorKind::does_not_fit,
      fmt::format(
          "this job needs {} on each of {}, and they have {}.\n       Give it more devices, or a lower max_length{}.",
          format_bytes(plan.peak_bytes()), counted(plan.devices(), "device"),
          format_bytes(plan.cluster.device_memory_bytes),
          job.spec.precision == DType::f32 ? ", or precision: bf16" : ""));
}

std::string describe_inference(const LoadedJob& job, const Plan& plan) {
  const Parallel& parallel = plan.parallel;
  return fmt::format("{} on {} x {}: data {}, tensor {}, pipeline {}; {} at a time, in at most {} on a device",
                     name_of(job.task()), plan.devices(), plan.cluster.device_name, parallel.block.data,
                     parallel.block.tensor, parallel.pipeline, counted(job.data.shape.rows, "row"),
                     format_bytes(plan.peak_bytes()));
}

RankLaunch launch_of(PlannedJob planned, const Reporter& reporter) {
  const Plan& plan = planned.plan;
  require_fit(planned.job, plan);
  const LoadedJob job = with_weights(std::move(planned.job), reporter.note);
  reporter.status(describe_inference(job, plan));
  return {plan.devices(), to_bytes({job, rank_plan_of(job, plan)})};
}

PlannedJob planned_evaluation(LoadedJob job, const Cluster& cluster) {
  Plan plan = plan_job(job, cluster);
  return {std::move(job), std::move(plan)};
}

PlannedJob planned_prediction(LoadedJob job, const Path& input, const Cluster& cluster, const Notify& notify) {
  if (job.model.module != nullptr) {
    const int64_t rows = open_module_queries(job, input, {hub_settings_from_environment(), notify}).count;
    return plan_module_prediction(std::move(job), rows, cluster);
  }
  const Queries queries = read_queries(job, input, notify);
  return plan_prediction(std::move(job), queries, cluster);
}

NewPlan plan_inference_again(const Path& input, const Notify& status, LoadedJob sent, const Cluster& cluster) {
  const bool evaluates = sent.data.has_rows();
  const auto [job, plan] = evaluates       ? planned_evaluation(std::move(sent), cluster)
                           : input.empty() ? plan_chat(std::move(sent), cluster)
                                           : planned_prediction(std::move(sent), input, cluster, ignore_note);
  require_fit(job, plan);
  status(describe_inference(job, plan));
  return {rank_plan_of(job, plan), evaluates ? std::vector<PredictionShape>() : job.shapes.prediction};
}

}  // namespace

RankLaunch prepare_evaluation(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter) {
  const JobIo io = reporter.io();
  pin_hub_commits(spec.dataset, {}, io.hub);
  const Cluster cluster = settle_inference(spec, /*reads_data=*/true, given, reporter);
  LoadedJob job = resolve_evaluation(gather_for_evaluation(spec, io));
  if (!spec.dataset.holds_out()) reporter.note("the job holds nothing out, so all of its dataset is evaluated");
  return launch_of(planned_evaluation(std::move(job), cluster), reporter);
}

RankLaunch prepare_prediction(JobSpec spec, const Path& input, const std::optional<GivenRanks>& given,
                              const Reporter& reporter) {
  const Cluster cluster = settle_inference(spec, /*reads_data=*/false, given, reporter);
  LoadedJob job = resolve_prediction(gather_for_prediction(std::move(spec), reporter.io()));
  return launch_of(planned_prediction(std::move(job), input, cluster, reporter.note), reporter);
}

RankLaunch prepare_chat(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter) {
  const Cluster cluster = settle_inference(spec, /*reads_data=*/false, given, reporter);
  LoadedJob job = resolve_prediction(gather_for_prediction(std::move(spec), reporter.io()));
  if (!generates(job.task()))
    fail_input("a model for {} writes no text; `redco predict` gives its answers", name_of(job.task()));
  return launch_of(plan_chat(std::move(job), cluster), reporter);
}

void run_inference(std::string_view payload, const RankSetting& setting,
                   const std::function<void(const LoadedJob& job, const RunForward& run)>& lead, const Path& input) {
  const JobPayload sent = payload_from(payload);
  LoadedJob loaded = load_sent_job(sent, setting.world);
  fetch_checked_weights(loaded);
  malloc_trim(0);
  const auto work = [&](const LoadedJob& job, const RankPlan& /*plan*/, const Strategy& strategy,
                        Hardware& /*hardware*/, const Rank& rank) {
    Runner runner(job.workload, compile_and_connect(job.workload, strategy, rank), rank);
    Executor& executor = runner.executor();
    const auto following = setting.watchdog.follow(executor);
    initialize_states(job, job.workload.states(), executor, loading_threads(rank.device.target()),
                      [](const StateInfo&) { return true; });
    setting.world.barrier();
    setting.watchdog.enter(Watchdog::Stage::stepping, 1);
    runner.lead(std::bind_front(lead, std::cref(job)));
    setting.watchdog.enter(Watchdog::Stage::between_steps, 1);
  };
  run_with_replanning(std::move(loaded), sent.plan, setting,
                      std::bind_front(plan_inference_again, input, setting.reporter.status), work);
}

}  // namespace redco
