#include "core/plan/bounds.h"

#include <cmath>
#include <numeric>

#include "core/base/units.h"
#include "core/cost/times.h"

namespace redco {
namespace {

// The step's length in units of a stage's time for one micro-batch, if the stages are alike.
double expected_rounds(const Outline& outline, bool is_sketch) {
  const double count = outline.micro_batches;
  const double later_stages = outline.pipeline - 1;
  // Both ways to shrink the bubble need enough micro-batches to fill the pipeline.
  const double filled = std::min(later_stages, count - 1);
  const double deferring = count + (2 * later_stages - filled) / 3;
  if (is_sketch) return std::min(deferring, count + later_stages - filled);
  return outline.defers_weights() ? deferring : count + later_stages - filled + filled / outline.virtual_stages;
}

// The least length of the step, in units of all the blocks' time for one micro-batch.
//
// A stage runs its micro-batches after the first has come through the stages before it, and the last must go back
// through them. Uneven stages shorten that wait, at best if their times fall geometrically.
double least_rounds(const Outline& outline, int blocks, bool is_sketch) {
  const double count = outline.micro_batches;
  const double stages = std::min(outline.pipeline, blocks);
  if (stages == 1) return count;
  // Of a micro-batch's time, this share surely lies on its way: not the weights' gradients, if they are put off, nor
  // what a stage recomputes while it waits.
  const double parts_for_each_block = std::min(1.0, 1.5 * stages * outline.virtual_stages / blocks);
  const double serial_share =
      is_sketch || outline.defers_weights() ? 0.45 : 1 - (outline.overlap ? 0.3 * parts_for_each_block : 0);
  if (is_sketch || outline.virtual_stages > 1) return std::max(serial_share, count / stages);
  const bool is_plain = !outline.defers_weights() && !outline.pipeline_slack;
  if (is_plain && count > stages) return (count + serial_share * (stages - 1)) / stages;
  const double waited_share = outline.defers_weights() ? 0.2 : serial_share;
  return std::max(serial_share, waited_share / (1 - std::pow(1 - waited_share / count, stages)));
}

double own_seconds_of_micro_batch(const PassTimes& times) {
  return times.forward.own + times.backward.own + times.weights.own;
}

// What the first and the last micro-batch take beyond a usual one.
double once_seconds(const PassTimes& times, bool defers, double (*seconds)(const PassTime&)) {
  return seconds(times.first_forward) - seconds(times.forward) + seconds(times.last_gradients) -
         seconds(defers ? times.weights : times.backward);
}

int layout_of(const BlockParallel& block) { return 2 * block.tensor + (block.sequence ? 1 : 0); }

int64_t least_reserved_bytes(const OutlineCosts& costs) {
  return std::ranges::min(costs.kinds[0].options, {}, &BlockCost::reserved_bytes).reserved_bytes;
}

int64_t least_host_rank_bytes(const OutlineCosts& costs) {
  int64_t total = 0;
  for (const KindCosts& kind : costs.kinds) {
    int64_t least = std::numeric_limits<int64_t>::max();
    for (const BlockCost& option : kind.options) least = std::min(least, option.weight_bytes.host);
    total += kind.count * least;
  }
  return total;
}

double host_fullness(const OutlineCosts& costs, int64_t rank_bytes) {
  const Outline& outline = costs.outline;
  const int64_t hosts = ceil_div(outline.pipeline * outline.stage_devices(), costs.cluster->devices_per_host);
  return kSureShare * static_cast<double>(rank_bytes) * outline.stage_devices() / static_cast<double>(hosts) /
         static_cast<double>(costs.cluster->host_memory_bytes);
}

// The micro-batches that a stage has run forward before its first backward pass. Virtual stages only add to them.
double in_flight_of(const Outline& outline, int stage) {
  const int later = outline.pipeline - 1 - stage;
  if (outline.schedule == PipelineSchedule::gpipe) return outline.micro_batches;
  return std::min(outline.micro_batches, (outline.pipeline_slack ? 2 * later : later) + 1);
}

// The times at which memory may be fullest.
enum class Moment : uint8_t { first_backward, later_backward, update };

// Each block has its least time, and the bytes that it surely holds at that moment.
AssignmentProblem relaxed_problem(const OutlineCosts& costs, Moment moment) {
  const Outline& outline = costs.outline;
  AssignmentProblem problem{.blocks = {costs.blocks.begin(), costs.blocks.end()},
                            .fixed_first_blocks = costs.fixed_first_blocks};
  for (const KindCosts& kind : costs.kinds) {
    BlockKind& relaxed = problem.kinds.emplace_back(BlockKind{.is_layer = kind.is_layer});
    relaxed.options.reserve(kind.options.size());
    for (const BlockCost& cost : kind.options) {
      const WeightBytes& weights = cost.weight_bytes;
      Option option{
          .seconds = outline.micro_batches * own_seconds_of_micro_batch(cost.times) + cost.times.update.own +
                     once_seconds(cost.times, outline.defers_weights(), [](const PassTime& time) { return time.own; }),
          .bytes = weights.state + weights.gradients};
      if (moment != Moment::update) {
        option.bytes = weights.state + weights.copies + (moment == Moment::later_backward ? weights.accumulators : 0);
        option.saved_bytes = share_of(cost.saved_bytes, cost.least_share);
        option.closing_bytes = share_of(cost.working_bytes, cost.least_share);
      }
      relaxed.options.push_back(option);
    }
  }
  const int64_t limit_bytes =
      share_of(costs.cluster->device_memory_bytes, 1 / kSureShareOfBytes) - least_reserved_bytes(costs);
  for (int stage = 0; stage < outline.pipeline; ++stage) {
    const double most = outline.micro_batches - (moment == Moment::later_backward ? 1 : 0);
    problem.stages.push_back({std::min(most, in_flight_of(outline, stage)), 0, limit_bytes});
  }
  return problem;
}

// Only with more micro-batches than stages must the sums of the gradients lie beside a full pipeline.
std::vector<Moment> moments_of(const Outline& outline) {
  if (outline.micro_batches <= outline.pipeline) return {Moment::update, Moment::first_backward};
  const bool holds_all = outline.schedule == PipelineSchedule::gpipe || outline.pipeline_slack;
  return holds_all ? std::vector{Moment::first_backward, Moment::later_backward} : std::vector{Moment::later_backward};
}

double estimate_seconds(const OutlineCosts& costs, const BlockCost& cost) {
  const PassTimes& times = cost.times;
  const double passes = times.forward.seconds() + times.backward.seconds() + times.weights.seconds();
  const double usual = (passes + cost.wait_seconds) / costs.optimism;
  const double once =
      once_seconds(times, costs.outline.defers_weights(), [](const PassTime& time) { return time.seconds(); });
  return std::max(expected_rounds(costs.outline, costs.is_sketch) * usual + once + times.update.seconds(),
                  times.whole_step.seconds());
}

// What a stage spends on sending and receiving so many bytes for each pass, over the pipeline's slowest link.
double estimate_send_seconds(const OutlineCosts& costs, int64_t bytes) {
  const Outline& outline = costs.outline;
  if (outline.pipeline == 1 || costs.is_sketch) return 0;
  const Link link = link_between_stages(costs, 0, outline.pipeline - 1);
  return expected_rounds(outline, /*is_sketch=*/false) * 2 * outline.virtual_stages * transfer_seconds(link, bytes) *
         (outline.pipeline_slack ? link.interference : 1);
}

Option estimate_option(const OutlineCosts& costs, const KindCosts& kind, const BlockCost& cost) {
  const Outline& outline = costs.outline;
  const WeightBytes& weights = cost.weight_bytes;
  Option option{
      .layout = layout_of(cost.parallel),
      .seconds = estimate_seconds(costs, cost),
      .bytes = weights.state + weights.copies + weights.forward_copies + (outline.pipeline > 1 ? weights.borrowed : 0),
      .saved_bytes = cost.saved_bytes,
      .deferred_bytes = cost.deferred_bytes,
      .closing_bytes = cost.working_bytes + weights.passing};
  if (outline.micro_batches > 1) {
    option.bytes += weights.accumulators;
  } else if (kind.is_layer || !cost.has_backward_pass) {
    // A block's gradients appear only as its activations and its copies of the weights go.
    option.bytes += std::max<int64_t>(0, weights.gradients - cost.saved_bytes - weights.copies);
  }
  option.closing_seconds = estimate_send_seconds(
      costs, cost.output_bytes > 0 ? cost.output_bytes : costs.kinds[0].options.back().output_bytes);
  return option;
}

StageRoom estimate_room(const Outline& outline, int stage, int64_t limit_bytes) {
  StageRoom room{in_flight_of(outline, stage), 0, limit_bytes};
  if (outline.virtual_stages > 1) {
    const double lead = 2.0 * (outline.pipeline - 1 - stage) + (outline.virtual_stages - 1) * outline.pipeline;
    room.in_flight = std::min<double>(outline.micro_batches, (lead + 1) / outline.virtual_stages);
  }
  if (outline.defers_weights()) {
    room.deferred = std::min(stage + 1, outline.micro_batches);
    room.in_flight = std::clamp(outline.micro_batches - room.deferred, 0.0, room.in_flight - 1);
    if (outline.micro_batches <= outline.pipeline)
      room = {in_flight_of(outline, stage), room.deferred - 1, limit_bytes};
  }
  return room;
}

// The trained weights that a device has no room to keep whole, with their gradients, travel for each micro-batch.
double expected_weight_traffic_seconds(const CostModel& model, const Outline& sketch, double room_bytes) {
  const Cluster& cluster = model.cluster();
  const int tensor = sketch.tensor_degrees.back();
  const int ways = std::lcm(tensor, sketch.expert);
  const double gradient_bytes = static_cast<double>(model.gradient_bytes()) / sketch.pipeline / ways;
  const double travelling_bytes = std::max(0.0, gradient_bytes - std::max(0.0, room_bytes) / 1.5);
  if (sketch.stage_devices() <= std::max(ways, cluster.devices_per_host)) return 0;
  const double ports = std::max(1, cluster.devices_per_host / ways);
  return sketch.micro_batches * 2 * travelling_bytes / (ports * cluster.between_hosts.bytes_per_second);
}

// Beyond a device's memory, if the states and the gradients are split as far as they can be.
double excess_state_bytes(const CostModel& model, const Outline& sketch) {
  const auto all = static_cast<double>(model.trained_state_bytes() + model.gradient_bytes() + model.frozen_bytes());
  return all / sketch.pipeline / sketch.stage_devices() - static_cast<double>(model.cluster().device_memory_bytes);
}

}  // namespace

double offload_toll_seconds(const CostModel& model, const Outline& sketch) {
  if (!sketch.offload || excess_state_bytes(model, sketch) > 0) return 0;
  const double bytes = static_cast<double>(model.trained_state_bytes()) / sketch.pipeline / sketch.stage_devices();
  return kSureShare * bytes / sketch.pipeline / model.cluster().to_host_memory.bytes_per_second;
}

Forecast forecast_from_work(const CostModel& model, const Outline& sketch, const MeshWork& work) {
  const Cluster& cluster = model.cluster();
  const double count = sketch.micro_batches;
  const double stages = std::min(sketch.pipeline, model.block_count());
  const double state_bytes =
      static_cast<double>(model.trained_state_bytes()) / sketch.pipeline / sketch.stage_devices();
  const double excess_bytes = excess_state_bytes(model, sketch);
  if (!sketch.offload && excess_bytes > 0) return {kInfinity, kInfinity};
  // What has no room comes to the device once in a step at the least.
  const double moving_seconds = std::max(0.0, excess_bytes) / cluster.to_host_memory.bytes_per_second;
  const double least = work.least_seconds / count * least_rounds(sketch, model.block_count(), /*is_sketch=*/true);

  // Selective recomputation keeps at least half of the activations, and full recomputation adds about a third.
  const double room = static_cast<double>(cluster.device_memory_bytes) - (sketch.offload ? 0 : state_bytes);
  const double kept = work.saved_bytes / 2 / count * std::min(count, stages) / stages;
  const double recomputed_share = kept > room ? std::min(1.0, 1 - room / kept) : 0;
  const double expected = work.expected_seconds * (1 + recomputed_share / 3) / count / stages;
  return {std::max(least, kSureShare * moving_seconds), std::max(expected * expected_rounds(sketch, /*is_sketch=*/true),
                                                                 expected_weight_traffic_seconds(model, sketch, room)) +
                                                            1.5 * moving_seconds};
}

double bubble_against_sketch(const Outline& outline) {
  return expected_rounds(outline, /*is_sketch=*/false) / expected_rounds(outline, /*is_sketch=*/true);
}

double expected_stall_seconds(const OutlineCosts& costs) {
  constexpr double kUnhiddenShare = 0.3;
  return kUnhiddenShare * estimate_send_seconds(costs, costs.kinds[0].options.back().output_bytes);
}

Forecast forecast_plans(const OutlineCosts& costs) {
  if (!hosts_have_room(costs, least_host_rank_bytes(costs))) return {kInfinity, kInfinity};
  const Outline& outline = costs.outline;
  double least = 0;
  AssignmentProblem problem;
  for (const Moment moment : moments_of(outline)) {
    problem = relaxed_problem(costs, moment);
    least = std::max(least, least_seconds(problem));
    if (least == kInfinity) return {kInfinity, kInfinity};
  }
  double micro_batch_seconds = 0;
  for (const KindCosts& kind : costs.kinds) {
    double quickest = kInfinity;
    for (const BlockCost& option : kind.options)
      quickest = std::min(quickest, own_seconds_of_micro_batch(option.times));
    micro_batch_seconds += kind.count * quickest;
  }
  const double rounds = least_rounds(outline, static_cast<int>(costs.blocks.size()), costs.is_sketch);
  least = kSureShare * std::max(least, rounds * micro_batch_seconds);

  // The time to expect is the estimate's, in the memory that the bounds allow.
  for (size_t kind = 0; kind < costs.kinds.size(); ++kind) {
    for (size_t option = 0; option < costs.kinds[kind].options.size(); ++option)
      problem.kinds[kind].options[option].seconds = estimate_seconds(costs, costs.kinds[kind].options[option]);
  }
  const double expected = least_seconds(problem) + expected_stall_seconds(costs);
  return {least, std::max(least, expected)};
}

double least_fullness(const OutlineCosts& costs) {
  double fullness = host_fullness(costs, least_host_rank_bytes(costs));
  for (const Moment moment : moments_of(costs.outline)) {
    const auto excess = static_cast<double>(least_excess_bytes(relaxed_problem(costs, moment)));
    fullness = std::max(fullness, 1 + excess / static_cast<double>(costs.cluster->device_memory_bytes));
  }
  return fullness;
}

AssignmentProblem estimate_problem(const OutlineCosts& costs) {
  const Outline& outline = costs.outline;
  AssignmentProblem problem{.blocks = {costs.blocks.begin(), costs.blocks.end()},
                            .fixed_first_blocks = costs.fixed_first_blocks};
  for (const KindCosts& kind : costs.kinds) {
    BlockKind& estimated = problem.kinds.emplace_back(BlockKind{.is_layer = kind.is_layer});
    estimated.options.reserve(kind.options.size());
    for (const BlockCost& cost : kind.options) estimated.options.push_back(estimate_option(costs, kind, cost));
  }
  const int64_t limit_bytes = costs.cluster->device_memory_bytes - least_reserved_bytes(costs);
  for (int stage = 0; stage < outline.pipeline; ++stage)
    problem.stages.push_back(estimate_room(outline, stage, limit_bytes));
  // The hidden state changes layout on the way forward, and its gradient on the way back.
  const Link link = link_between(*costs.cluster, 0, outline.tensor_degrees.back() * outline.context - 1);
  const int64_t bytes = std::ranges::max(costs.kinds[0].options, {}, &BlockCost::output_bytes).output_bytes;
  problem.switch_seconds = expected_rounds(outline, costs.is_sketch) * 2 * transfer_seconds(link, bytes);
  return problem;
}

bool hosts_have_room(const OutlineCosts& costs, int64_t rank_bytes) { return host_fullness(costs, rank_bytes) <= 1; }

}  // namespace redco
