// redco plan, and redco train --dry-run.
#include "app/dry_run.h"
#include "app/launch/rank.h"
#include "app/outputs.h"
#include "cli/commands.h"
#include "cli/output/html.h"
#include "cli/output/progress.h"
#include "cli/output/report.h"
#include "cli/output/terminal.h"
#include "core/base/output.h"
#include "core/plan/later_graphs.h"
#include "core/plan/provision.h"
#include "core/schedule/link.h"

namespace redco {
namespace {

// The training step, in each of its shapes.
std::string list_programs(const LoadedJob& job, const Plan& plan) {
  const Target target = plan.cluster.target;
  const std::vector<CompiledStep> later =
      compile_later_graphs(plan.step, with_step_shapes(job.workload, plan.steps), target.backend);
  const std::vector<int> like_ranks = find_like_ranks(plan.step, later);
  std::string text;
  for (int rank = 0; rank < plan.devices(); ++rank) {
    if (like_ranks[rank] != rank) {
      text += fmt::format("rank {}: as rank {}, with its own peers and pieces\n", rank, like_ranks[rank]);
      continue;
    }
    const std::vector<Program> programs = link_programs(plan.step, later, target, rank);
    for (size_t index = 0; index < plan.steps.size(); ++index) {
      const StepShape& each = plan.steps[index];
      if (plan.steps.size() > 1) {
        text += fmt::format("{} x {} tokens, in {:.0f}% of the steps: ", each.shape.rows, each.shape.length,
                            100 * each.share);
      }
      text += to_string(programs[index]);
    }
  }
  return text;
}

}  // namespace

int run_plan(const JobArguments& arguments, const PlanOptions& options, const StartOptions& start) {
  const std::optional<RankIdentity> rank = detect_rank();
  if (rank && rank->rank != 0) return 0;
  JobSpec spec = load_spec(arguments.file, arguments.overrides);
  check_outputs({options.trace, options.html}, spec, {arguments.file.value_or("")});
  if (rank && !spec.devices) spec.devices = rank->size;
  auto [job, plan] = plan_dry_run(spec, start, terminal_reporter());
  if (!job.spec.fewest_devices) plan.faster_on_fewer = find_faster_on_fewer(job.workload, job.spec, plan);

  if (!options.trace.empty() || !options.html.empty()) {
    const Timeline timeline = simulate_timeline(plan);
    if (!options.trace.empty()) write_output(options.trace, to_trace(timeline));
    if (!options.html.empty()) write_output(options.html, to_html(job, plan, timeline));
  }
  if (options.json) {
    print_result(to_json(plan, job.spec.precision.value_or(DType::f32), job.data.size, job.spec.cluster.price));
  } else if (!options.show.empty()) {
    print_result(options.show == "graph" ? to_string(plan.step.sharded) : list_programs(job, plan));
  } else {
    print_result(describe_plan(job, plan) + (options.explain ? explain_plan(job, plan) : ""));
  }
  if (!plan.fits()) refuse_plan(job, plan);
  note_idle_devices(job, plan);
  if (!options.json) note_savings(job, plan);
  return 0;
}

}  // namespace redco
