#include "core/plan/smaller_steps.h"

#include <numeric>
#include <utility>

#include "core/base/units.h"
#include "core/base/workers.h"
#include "core/plan/later_graphs.h"
#include "core/workload/step.h"
#include "core/workload/step_flops.h"

namespace redco {
namespace {

int64_t arena_bytes(const Footprint& footprint) { return footprint.peak_bytes() - footprint.reserved_bytes; }

// What follows the size of a micro-batch.
int64_t working_bytes(const Footprint& footprint) {
  return footprint.bytes(Use::activations) + footprint.bytes(Use::buffers);
}

// A smaller step may take so much more than the largest, for its segments, its picks and the luck of the packing.
int64_t slack_bytes(const Footprint& footprint) { return kMiB + working_bytes(footprint) / 32; }

// On the rank where it is the most.
double find_memory_ratio(const Plan& plan, const Workload& workload) {
  const Strategy& strategy = plan.step.strategy;
  if (workload.is_recomputation_pinned ||
      std::ranges::count(strategy.tactics, TacticKind::recompute, &Tactic::kind) == 0)
    return 1;
  const StepShape kept{workload.steps[0].shape, strategy.micro_batch_size, /*recomputation=*/-1};
  const Plan other = price(
      workload.main(), strategy_for_shape(strategy, workload.main(), kept, plan.cluster.target.backend), plan.cluster);
  double ratio = 1;
  for (int rank = 0; rank < plan.devices(); ++rank) {
    const int64_t more_bytes = arena_bytes(other.footprints[rank]) - arena_bytes(plan.footprints[rank]);
    ratio = std::max(
        ratio, 1 + static_cast<double>(more_bytes) / static_cast<double>(1 + working_bytes(plan.footprints[rank])));
  }
  return ratio;
}

bool stays_within(const ProgramCost& smaller, const Plan& largest) {
  for (int rank = 0; rank < largest.devices(); ++rank) {
    const Footprint& room = largest.footprints[rank];
    const int64_t spare_bytes = std::min(slack_bytes(room), largest.cluster.device_memory_bytes - room.peak_bytes());
    if (smaller.arena_bytes[rank] > arena_bytes(room) + spare_bytes) return false;
  }
  return true;
}

// False if no recomputation is enough.
bool recompute_until_within(const Plan& plan, const Workload& workload, StepShape& step) {
  const Graph graph = workload.build_step(step.shape);
  for (double change = 1.0 / 16; !workload.is_recomputation_pinned && step.recomputation < 1; change *= 2) {
    step.recomputation = std::min(step.recomputation + change, step.recomputation < 0 ? 0.0 : 1.0);
    const Strategy strategy = strategy_for_shape(plan.step.strategy, graph, step, plan.cluster.target.backend);
    if (stays_within(price(graph, strategy, plan.cluster).programs[0], plan)) return true;
  }
  return false;
}

// Compiles the steps, and again with leaner or fewer ones until the plan fits.
Plan compile_steps(const Plan& plan, const Workload& workload, std::vector<StepShape> steps) {
  while (steps.size() > 1) {
    Plan mixed = plan;
    add_later_graphs(mixed, with_step_shapes(workload, steps));
    std::vector<int> too_large;
    for (int index = 1; index < std::ssize(steps); ++index) {
      if (!stays_within(mixed.programs[index], plan)) too_large.push_back(index);
    }
    if (too_large.empty() && mixed.fits()) return mixed;
    for_each_in_parallel(static_cast<int>(too_large.size()), [&](int number) {
      StepShape& step = steps[too_large[number]];
      if (!recompute_until_within(plan, workload, step)) step.share = 0;
    });
    // Their programs and constants take memory too.
    for (size_t index = 1; too_large.empty() && index < steps.size(); index += 2) steps[index].share = 0;
    std::erase_if(steps, [](const StepShape& step) { return step.share == 0; });
  }
  return plan;
}

// Keeps the steps that some batch takes, unless they are slower than the largest. The shapes decide how sums round, so
// they must not hang on the small differences between two clusters' times.
void weigh_steps(Plan& plan, const Workload& workload) {
  const BatchSample& sample = workload.sample;
  constexpr double kClearSeconds = 1e-3;
  const size_t first_other = plan.steps.size();
  std::vector<size_t> order(plan.steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order,
                [&](size_t index) { return plan.programs[index].seconds > plan.programs[0].seconds + kClearSeconds; });
  std::vector<StepShape> steps;
  for (const size_t index : order) steps.push_back(plan.steps[index]);
  std::vector<int> counts(steps.size());
  for (const std::vector<RowSize>& batch : sample.batches) ++counts[place_batch(steps, batch).shape];

  const std::vector<ProgramCost> programs = std::exchange(plan.programs, {});
  std::vector<double> shares;
  plan.steps.clear();
  for (size_t at = 0; at < order.size(); ++at) {
    if (at > 0 && counts[at] == 0) continue;
    plan.steps.emplace_back(steps[at]).share =
        shares.emplace_back(counts[at] / static_cast<double>(sample.batches.size()));
    plan.programs.push_back(programs[order[at]]);
  }
  plan.weigh_programs(shares);
  const double scale = std::min(sample.scale, plan.programs[0].seconds / plan.step_seconds);
  for (double& share : shares) share *= scale;
  // A step may run other programs too, as it does to generate its rows.
  for (size_t other = 0; first_other + other < programs.size(); ++other) {
    plan.programs.push_back(programs[first_other + other]);
    shares.push_back(workload.graphs[workload.steps.size() + other].runs);
  }
  plan.weigh_programs(shares);
}

double find_padding_share(std::span<const StepShape> steps, const BatchSample& sample) {
  double places = 0;
  for (const StepShape& step : steps)
    places += step.share * static_cast<double>(step.shape.rows * (step.shape.length + step.shape.target_length));
  return std::max(0.0, 1 - sample.mean_tokens() / places);
}

// The whole data may get other shapes than its sample, and more of them. They too will be made to fit.
void reserve_for_other_steps(Plan& plan, const Plan& largest) {
  const int64_t program_bytes = bytes_of_another_step(plan.step, plan.cluster);
  for (int rank = 0; rank < plan.devices(); ++rank) {
    Footprint& footprint = plan.footprints[rank];
    const Footprint& before = largest.footprints[rank];
    const int64_t on_device =
        plan.cluster.target.backend == Backend::cpu ? int64_t{kMostSmallerSteps} * program_bytes : 0;
    const int64_t wanted =
        std::min(before.peak_bytes() + slack_bytes(before) + on_device, plan.cluster.device_memory_bytes);
    footprint.reserved_bytes += std::max<int64_t>(0, wanted - footprint.peak_bytes());
  }
}

}  // namespace

double usual_share_of_largest(const Workload& workload) {
  constexpr double kNearlyAll = 0.97;
  if (workload.sample.batches.empty()) return 1;
  const std::vector<double> flops = flops_of_blocks(workload.main());
  const double share = StepFlops(workload.main(), workload.steps[0].shape).mean_of(workload.sample) /
                       std::reduce(flops.begin(), flops.end());
  return share > kNearlyAll ? 1 : share;
}

Plan with_smaller_steps(const Plan& plan, const Workload& workload, size_t most_steps) {
  const BatchSample& sample = workload.sample;
  if (sample.batches.empty()) return plan;
  Plan mixed =
      !plan.fits()
          ? plan
          : compile_steps(plan, workload,
                          choose_step_shapes(plan, workload, find_memory_ratio(plan, workload), most_steps).steps);
  weigh_steps(mixed, workload);
  const std::vector<StepShape>& steps = mixed.steps;
  mixed.model_flops = StepFlops(workload.main(), steps[0].shape).mean_of(sample);
  mixed.padding_share = find_padding_share(steps, sample);
  if (sample.is_estimated && mixed.fits() && (steps.size() > 1 || usual_share_of_largest(workload) < 1))
    reserve_for_other_steps(mixed, plan);
  const double scale = mixed.step_seconds / plan.step_seconds;
  for (Alternative& alternative : mixed.alternatives) alternative.step_seconds *= scale;
  if (steps.size() > 1) mixed.least_step_seconds.reset();
  return mixed;
}

// Room for a few of the longest examples leaves little padding, and more gains nothing.
Plan with_room_for_smaller_steps(Plan plan, const Workload& workload) {
  constexpr int64_t kMostRows = 4;
  constexpr double kClearlyLess = 0.985;
  if (!plan.fits() || plan.parallel.pipeline > 1 || usual_share_of_largest(workload) == 1) return plan;
  const auto mean_work = [&](const Plan& each) {
    return choose_step_shapes(each, workload, /*memory_ratio=*/1).mean_work;
  };
  double least_work = mean_work(plan);
  for (Strategy strategy = plan.step.strategy;
       strategy.mesh.micro_batches() > 1 && strategy.micro_batch_size < kMostRows;) {
    strategy.micro_batch_size += strategy.mesh.lanes();
    set_time_axes(strategy, workload.main(), plan.cluster.target.backend);
    Plan wider = price(workload.main(), strategy, plan.cluster);
    add_later_graphs(wider, workload);
    if (!wider.fits()) break;
    if (const double work = mean_work(wider); work < kClearlyLess * least_work) {
      least_work = work;
      wider.alternatives = std::move(plan.alternatives);
      plan = std::move(wider);
    }
  }
  return plan;
}

Plan price(const Workload& workload, Strategy strategy, const Cluster& cluster) {
  Plan plan = price(workload.main(), std::move(strategy), cluster);
  add_later_graphs(plan, workload);
  return with_smaller_steps(plan, workload);
}

}  // namespace redco
