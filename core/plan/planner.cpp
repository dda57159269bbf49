#include "core/plan/planner.h"

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/plan/plan_json.h"
#include "core/plan/step.h"
#include "core/plan/user_tactics.h"

namespace redco {
namespace {

Parallel pinned_parallel(const JobSpec& spec) {
  const ParallelPins& pins = spec.parallel;
  const bool interleaves = pins.schedule == PipelineSchedule::interleaved || pins.virtual_stages > 1;
  return {.block = {.zero = pins.zero.value_or(0),
                    .sequence = pins.sequence.value_or(false),
                    .recompute = pins.recompute.value_or(Recompute::none)},
          .pipeline = pins.pipeline.value_or(1),
          .context = pins.context.value_or(1),
          .schedule = pins.schedule.value_or(interleaves ? PipelineSchedule::interleaved : PipelineSchedule::one_f_one_b),
          .virtual_stages = pins.virtual_stages.value_or(interleaves ? 2 : 1),
          .offload = pins.offload.value_or(false),
          .overlap = pins.overlap.value_or(false)};
}

Strategy strategy_for(const Graph& step, const JobSpec& spec, const Parallel& parallel, Backend backend) {
  if (spec.tactics.empty()) return uniform_strategy(step, parallel, backend);
  Strategy strategy = empty_strategy(step, parallel);
  add_user_tactics(strategy, step, spec);
  set_time_axes(strategy, step, backend);
  return strategy;
}

bool is_better(const Plan& plan, const Plan& other) {
  if (plan.fits() != other.fits()) return plan.fits();
  return plan.fits() ? plan.step_seconds < other.step_seconds : plan.peak_bytes() < other.peak_bytes();
}

}  // namespace

Plan choose_plan(const Graph& step, const JobSpec& spec, const Cluster& cluster, int devices) {
  if (!spec.plan.empty()) {
    return evaluate(step, read_strategy(read_text_file(spec.plan), spec.plan.string(), step, cluster.target.backend), cluster);
  }
  const ParallelPins& pins = spec.parallel;
  Parallel parallel = pinned_parallel(spec);
  const int rest = devices / (parallel.pipeline * parallel.context);
  std::optional<Plan> best;
  std::vector<Alternative> tried;
  for (int tensor = 1; tensor <= rest; ++tensor) {
    if (rest % tensor != 0 || pins.tensor.value_or(tensor) != tensor || pins.data.value_or(rest / tensor) != rest / tensor) continue;
    parallel.block.tensor = tensor;
    parallel.block.data = rest / tensor;
    parallel.micro_batch_size = pins.micro_batch_size.value_or(ceil_div(batch_shape_of(step).rows, parallel.block.data * parallel.pipeline));
    for (;; parallel.micro_batch_size = ceil_div(parallel.micro_batch_size, 2)) {
      Plan plan = evaluate(step, strategy_for(step, spec, parallel, cluster.target.backend), cluster);
      tried.push_back({plan.parallel, plan.step_seconds, plan.peak_bytes(), plan.fits()});
      if (!best || is_better(plan, *best)) best = std::move(plan);
      if (tried.back().fits || pins.micro_batch_size || parallel.micro_batch_size == 1) break;
    }
  }
  if (!best) fail_input("no degrees multiply to {}", devices);
  best->alternatives = tried;
  return *std::move(best);
}

}  // namespace redco
