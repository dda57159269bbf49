#include "core/plan/forward_plan.h"

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/workers.h"
#include "core/plan/step.h"
#include "core/schedule/link.h"

namespace redco {
namespace {

Plan plan_forward(const ForwardWork& work, const Parallel& parallel, const Cluster& cluster) {
  Strategy strategy = uniform_strategy(work.step, parallel, cluster.target.backend);
  if (!work.splits_batch) strategy.mesh.axes[kLossChunkAxis].size = 1;
  Plan plan = evaluate(work.step, strategy, cluster);
  count_companions(plan, work.companions);
  if (work.companions.empty()) return plan;
  for (const Axis axis : AxisList(kTimeAxes)) strategy.mesh.axes[axis].size = 1;
  plan.step_seconds +=
      static_cast<double>(work.last_runs) * evaluate(work.companions.back(), strategy, cluster).step_seconds;
  return plan;
}

}  // namespace

void count_companions(Plan& plan, std::span<const Graph> companions) {
  if (companions.empty()) return;
  const std::vector<CompiledStep> compiled = compile_companions(plan.step, companions);
  // Two ranks are alike only if they are so in every program.
  std::vector<std::vector<int>> twins(plan.devices());
  const auto add_twins = [&](const CompiledStep& step) {
    const std::vector<int> in_step = find_twins(step.sharded);
    for (int rank = 0; rank < plan.devices(); ++rank) twins[rank].push_back(in_step[rank]);
  };
  add_twins(plan.step);
  std::ranges::for_each(compiled, add_twins);
  const auto first_like = [&](int rank) { return std::ranges::find(twins, twins[rank]) - twins.begin(); };
  for_each_in_parallel(plan.devices(), [&](int rank) {
    if (first_like(rank) != rank) return;
    plan.footprints[rank] =
        footprint_of(plan.step, compiled, link_programs(plan.step, compiled, plan.cluster.target, rank), plan.cluster);
  });
  for (int rank = 0; rank < plan.devices(); ++rank) plan.footprints[rank] = plan.footprints[first_like(rank)];
}

Plan choose_forward_plan(const ForwardWork& work, const ParallelPins& pins, const Cluster& cluster, int devices) {
  const int64_t rows = batch_shape_of(work.step).rows;
  const auto order_of = [](const Plan& plan) {
    return std::pair(!plan.fits(), plan.fits() ? plan.step_seconds : plan.fullness());
  };
  std::optional<Plan> best;
  for (int pipeline = 1; pipeline <= devices; ++pipeline) {
    for (int tensor = 1; tensor * pipeline <= devices; ++tensor) {
      const int data = devices / (tensor * pipeline);
      // What a training job pins for its context goes to the other degrees.
      if (data * tensor * pipeline != devices || pins.pipeline.value_or(pipeline) != pipeline ||
          pins.tensor.value_or(tensor) != tensor ||
          (pins.context.value_or(1) == 1 && pins.data.value_or(data) != data)) {
        continue;
      }
      for (int64_t size = ceil_div(rows, data);; size = ceil_div(size, 2)) {
        Plan plan =
            plan_forward(work, {.block = {data, tensor}, .pipeline = pipeline, .micro_batch_size = size}, cluster);
        const bool is_last = plan.fits() || size == 1 || !work.splits_batch;
        if (!best || order_of(plan) < order_of(*best)) best = std::move(plan);
        if (is_last) break;
      }
    }
  }
  if (!best) fail_internal("the pinned degrees do not suit {} devices", devices);
  return *std::move(best);
}

}  // namespace redco
