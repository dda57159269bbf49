#include "core/plan/least_cost.h"

#include <utility>

#include "core/cost/times.h"
#include "core/device/cuda_memory.h"
#include "core/schedule/timetable.h"

namespace redco {
namespace {

// Plays one plan's schedule. Beyond a few rounds of the pipeline the micro-batches only repeat, and are left out.
class SchedulePlayer {
 public:
  SchedulePlayer(const OutlineCosts& costs, const Assignment& assignment)
      : costs_(costs),
        outline_(costs.outline),
        parts_(assignment.first_blocks.size()),
        played_(std::min(outline_.micro_batches, 3 * outline_.pipeline + outline_.micro_batches % outline_.pipeline)) {
    const int count = static_cast<int>(parts_.size());
    const auto part_blocks = blocks_of_stages(assignment.first_blocks, static_cast<int>(costs.blocks.size()), count);
    int first_stage = 0;
    int last_stage = 0;
    std::set<int> tied_stages;
    for (int part = 0; part < count; ++part) {
      for (const int block : part_blocks[part]) {
        const KindCosts& kind = costs.kinds[costs.blocks[block]];
        parts_[part].times += parts_[part].blocks.emplace_back(&kind.options[assignment.options[block]])->times;
        (block == 0 ? first_stage : last_stage) = part % outline_.pipeline;
        if (kind.is_tied && !kind.is_layer) tied_stages.insert(part % outline_.pipeline);
      }
    }
    if (costs.tied_elements > 0 && first_stage != last_stage) {
      const BlockParallel& owner = costs.kinds[0].options[assignment.options[0]].parallel;
      const int64_t elements = costs.tied_elements / (owner.zero > 0 ? outline_.stage_devices() : owner.tensor);
      const Link link = link_between_stages(costs, first_stage, last_stage);
      // A decoder's embedding may be on a third stage, whose copy shares the link.
      const int64_t copies = std::ranges::count_if(tied_stages, [&](int stage) {
        return stage != first_stage &&
               link_between_stages(costs, first_stage, stage).bytes_per_second == link.bytes_per_second;
      });
      tie_seconds_ = transfer_seconds(link, copies * elements * element_bytes(DType::bf16));
    }

    const Agenda agenda{.virtual_stages = count};
    std::vector<std::pair<Pass, int>> units(agenda.unit_of(Pass::update, 0));
    for (const Pass pass : {Pass::forward, Pass::backward, Pass::weights}) {
      for (int part = 0; part < count; ++part) units[agenda.unit_of(pass, part)] = {pass, part};
    }
    for (int stage = 0; stage < outline_.pipeline; ++stage) {
      std::vector<Task>& order = orders_.emplace_back();
      for (const auto& [unit, micro_batch] :
           pipeline_order(agenda, outline_.schedule, outline_.pipeline, played_, stage, outline_.pipeline_slack)) {
        order.push_back({units[unit].first, units[unit].second, micro_batch});
      }
    }
  }

  LeastCost run() const {
    // The ends of the model may run beside the other lane's layers, which the passes' times do not count on.
    LeastCost cost{(outline_.lanes > 1 ? kSureShare : 1) * kSureShare * seconds()};
    for (int stage = 0; stage < outline_.pipeline; ++stage)
      cost.stage_bytes.push_back(share_of(bytes_of(stage), kSureShareOfBytes));
    for (const Part& part : parts_) {
      for (const BlockCost* block : part.blocks) cost.host_rank_bytes += block->weight_bytes.host;
    }
    return cost;
  }

 private:
  // A virtual stage.
  struct Part {
    std::vector<const BlockCost*> blocks;
    PassTimes times;
  };

  struct Task {
    Pass pass = Pass::forward;
    int part = 0;
    int micro_batch = 0;
  };

  Pass gradient_pass() const { return outline_.defers_weights() ? Pass::weights : Pass::backward; }

  double seconds_of(const Task& task) const {
    const PassTimes& times = parts_[task.part].times;
    if (task.part % outline_.pipeline == 0) {
      if (task.pass == Pass::forward && task.micro_batch == 0) return times.first_forward.seconds();
      if (task.pass == gradient_pass() && task.micro_batch == played_ - 1) return times.last_gradients.seconds();
    }
    return (task.pass == Pass::forward ? times.forward : (task.pass == Pass::backward ? times.backward : times.weights))
        .seconds();
  }

  // With overlap, the last layer is recomputed while its gradient is still on the way.
  double head_start_seconds(const Part& part) const {
    if (!outline_.overlap || part.blocks.empty() || !part.blocks.back()->is_layer) return 0;
    return part.blocks.back()->parallel.recompute == Recompute::none ? 0 : part.blocks.back()->times.forward.seconds();
  }

  // With overlap, a part hands its gradient back while its first block's are still on their way to the host.
  double trailing_seconds(const Part& part) const {
    return part.blocks.empty() ? 0 : part.blocks[0]->times.backward.copies_back;
  }

  // For each part, the time that its output takes to the next, as does that output's gradient on the way back.
  std::vector<double> send_seconds() const {
    std::vector<double> seconds(parts_.size());
    for (int part = 0; part + 1 < std::ssize(parts_) && outline_.pipeline > 1; ++part) {
      if (parts_[part].blocks.empty() || parts_[part + 1].blocks.empty()) continue;
      const BlockCost& last = *parts_[part].blocks.back();
      seconds[part] =
          transfer_seconds(link_between_stages(costs_, part % outline_.pipeline, (part + 1) % outline_.pipeline),
                           share_of(last.output_bytes, last.least_share));
    }
    return seconds;
  }

  double seconds() const {
    const int count = static_cast<int>(parts_.size());
    std::vector<PassTimes> stages(outline_.pipeline);
    for (int part = 0; part < count; ++part) stages[part % outline_.pipeline] += parts_[part].times;
    std::vector<double> clocks(outline_.pipeline);
    for (int stage = 1; stage < outline_.pipeline; ++stage) clocks[stage] = stages[stage].opening.seconds();

    // A micro-batch goes forward through the parts and then back: `hops` counts the passes that it has behind it.
    const std::vector<double> sends = send_seconds();
    std::vector<int> hops(played_);
    std::vector<double> arrivals(played_);
    double table_arrival = 0;
    std::vector<size_t> next(outline_.pipeline);
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (int stage = 0; stage < outline_.pipeline; ++stage) {
        for (; next[stage] < orders_[stage].size(); ++next[stage], has_moved = true) {
          const Task& task = orders_[stage][next[stage]];
          const double seconds = seconds_of(task);
          if (task.pass == Pass::weights) {
            clocks[stage] += seconds;
            continue;
          }
          const bool is_forward = task.pass == Pass::forward;
          if (hops[task.micro_batch] != (is_forward ? task.part : 2 * count - 1 - task.part)) break;
          ++hops[task.micro_batch];
          double& arrival = arrivals[task.micro_batch];
          if (is_forward && task.part == count - 1) arrival = std::max(arrival, table_arrival);
          const double start = arrival - (is_forward ? 0 : head_start_seconds(parts_[task.part]));
          if (seconds > 0) arrival = clocks[stage] = std::max(clocks[stage], start) + seconds;
          if (is_forward && task.part == 0 && task.micro_batch == 0) table_arrival = arrival + tie_seconds_;
          if (is_forward) arrival += sends[task.part];
          if (!is_forward && task.part > 0) arrival += sends[task.part - 1] - trailing_seconds(parts_[task.part]);
        }
      }
    }

    double played = 0;
    double slowest = 0;
    double side_streams = 0;
    for (int stage = 0; stage < outline_.pipeline; ++stage) {
      const PassTimes& times = stages[stage];
      played = std::max(
          played, clocks[stage] + (stage > 0 ? times.closing.seconds() : 2 * tie_seconds_) + times.update.seconds());
      slowest = std::max(slowest, times.forward.seconds() + times.backward.seconds() + times.weights.seconds());
      side_streams = std::max(side_streams, times.whole_step.seconds());
    }
    return std::max(played + (outline_.micro_batches - played_) * slowest, side_streams);
  }

  // Follows what the stage holds from block to block.
  int64_t bytes_of(int stage) const {
    std::vector<const BlockCost*> blocks;
    for (size_t part = stage; part < parts_.size(); part += outline_.pipeline)
      blocks.insert(blocks.end(), parts_[part].blocks.begin(), parts_[part].blocks.end());
    int64_t held = 0;
    int64_t reserved = 0;
    int64_t unplayed = 0;
    for (const BlockCost* block : blocks) {
      const WeightBytes& weights = block->weight_bytes;
      held += weights.state + (stage > 0 ? weights.copies + weights.forward_copies : 0);
      reserved = std::max(reserved, block->reserved_bytes);
      unplayed += (outline_.micro_batches - played_) * share_of(block->saved_bytes, block->least_share);
    }
    int64_t peak = held;
    for (const Task& task : orders_[stage]) {
      const std::vector<const BlockCost*>& own = parts_[task.part].blocks;
      for (size_t index = 0; index < own.size(); ++index) {
        const size_t at = task.pass == Pass::forward ? index : own.size() - 1 - index;
        const int64_t in_transit = task.pass == Pass::backward ? bytes_in_transit(own, at) : 0;
        peak = std::max(peak, run_block(*own[at], task, held) + in_transit);
      }
    }
    if (outline_.schedule == PipelineSchedule::gpipe) peak += unplayed;
    // The blocks' reserves count one neighbour.
    const Cluster& cluster = *costs_.cluster;
    const bool is_between = stage > 0 && stage + 1 < outline_.pipeline && costs_.fixed_first_blocks.empty();
    if (is_between && cluster.target.backend == Backend::cuda && outline_.context + 1 < cluster.devices_per_host)
      reserved += nccl_peer_bytes(cluster.target);
    held = 0;
    for (const BlockCost* block : blocks) held += block->weight_bytes.state + block->weight_bytes.gradients;
    for (const BlockCost* block : blocks) peak = std::max(peak, held + block->weight_bytes.update);
    return peak + reserved;
  }

  // With overlap, a layer's backward pass runs beside the next one's gathered weights and the last one's whole
  // gradients. Where activations travel too, their waits release those early.
  int64_t bytes_in_transit(const std::vector<const BlockCost*>& blocks, size_t at) const {
    const auto is_layer = [&](size_t index) { return index < blocks.size() && blocks[index]->is_layer; };
    if (!outline_.overlap || outline_.offload || outline_.lanes > 1 || outline_.defers_weights() || !is_layer(at) ||
        outline_.context * outline_.expert * blocks[at]->parallel.tensor > 1) {
      return 0;
    }
    const bool awaits_reduction = is_layer(at + 1);
    return (is_layer(at - 1) ? blocks[at - 1]->weight_bytes.gathered : 0) +
           (awaits_reduction ? blocks[at + 1]->weight_bytes.unreduced : 0);
  }

  // Changes `held` as the block's pass does, and returns the most that is held meanwhile.
  int64_t run_block(const BlockCost& block, const Task& task, int64_t& held) const {
    const WeightBytes& weights = block.weight_bytes;
    const bool is_first_stage = task.part % outline_.pipeline == 0;
    const bool is_first = task.micro_batch == 0;
    const bool is_last = task.micro_batch == played_ - 1;
    const double share = task.micro_batch < costs_.largest_micro_batches ? 1 : block.least_share;
    const int64_t working = share_of(block.working_bytes, share);
    const int64_t deferred = outline_.defers_weights() ? share_of(block.deferred_bytes, share) : 0;
    int64_t peak = 0;
    const auto make_gradients = [&](int64_t beside) {
      if (is_first) held += weights.accumulators;
      // With one micro-batch, each offloaded gradient may leave as soon as it is made.
      const int64_t gone = is_first && is_last && block.parallel.offload.gradients ? weights.accumulators : 0;
      peak = std::max(peak, held - gone + weights.passing + beside);
      if (is_last && is_first_stage) held += weights.gradients - weights.accumulators;
    };
    if (task.pass == Pass::forward) {
      if (is_first && is_first_stage) held += weights.copies + weights.forward_copies;
      held += share_of(block.saved_bytes, share);
      if (!block.has_backward_pass) peak = held + working + (tie_seconds_ > 0 ? weights.borrowed : 0);
      if (is_last) held -= weights.forward_copies;
      // A loss makes its gradients beside its logits. Offloaded ones visit the device only briefly.
      if (!block.has_backward_pass) make_gradients(block.parallel.offload.gradients || is_first ? 0 : working);
    } else if (task.pass == Pass::backward) {
      // The first weights that the pass needs may be gone by the time that its activations are at their most.
      constexpr double kShareStillGathered = 0.65;
      if (block.has_backward_pass) peak = held + working + share_of(weights.gathered, kShareStillGathered);
      held += deferred - share_of(block.saved_bytes, share);
      if (is_last) held -= weights.copies;
    } else {
      held -= deferred;
    }
    if (task.pass == gradient_pass() && block.has_backward_pass) make_gradients(0);
    return std::max(peak, held);
  }

  const OutlineCosts& costs_;
  const Outline& outline_;
  std::vector<Part> parts_;
  int played_;
  // A tied table goes to the last stage with the first micro-batch, in this time, and its gradient returns in twice
  // that.
  double tie_seconds_ = 0;
  std::vector<std::vector<Task>> orders_;  // for each stage
};

}  // namespace

LeastCost least_cost(const OutlineCosts& costs, const Assignment& assignment) {
  return SchedulePlayer(costs, assignment).run();
}

}  // namespace redco
