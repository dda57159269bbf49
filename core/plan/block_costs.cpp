#include "core/plan/block_costs.h"

#include <utility>

#include "core/base/units.h"
#include "core/cost/times.h"
#include "core/device/cuda_memory.h"
#include "core/device/workspace.h"
#include "core/plan/simulate.h"
#include "core/shard/propagate.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// A rough probe has about so many tokens on a device. Fewer cost more each, and more cost hardly less.
constexpr int64_t kRoughTokens = 16384;
constexpr double kRoughShare = 0.96;

// Two lanes hide the waits for traffic, but cost about this share of them in smaller kernels.
constexpr double kLanesShareOfWaits = 0.4;

// Loads from the host may start a little before their pass.
constexpr double kOwnShareOfCopies = 0.98;

// The rows that the first device gets of each micro-batch.
struct DeviceRows {
  int64_t lane = 0;  // in the first lane of the largest
  int64_t most = 0;
  int64_t least = 0;
  double mean = 0;
  int largest_micro_batches = 0;
};

// Micro-batches come in falling sizes, of which there are at most three.
DeviceRows find_device_rows(const RowSplit& split, int micro_batches) {
  const auto size_of = [&](int index) { return piece_of({0, split.batch_rows}, micro_batches, index).size; };
  DeviceRows rows{split.lane_rows(size_of(0)), split.device_rows(size_of(0))};
  for (int begin = 0, end = 0; begin < micro_batches; begin = end) {
    end = micro_batches;
    for (int alike = begin; end - alike > 1;) {
      const int middle = (alike + end) / 2;
      (size_of(middle) == size_of(begin) ? alike : end) = middle;
    }
    rows.least = split.device_rows(size_of(begin));
    rows.mean += static_cast<double>(rows.least) * (end - begin) / micro_batches;
    if (begin == 0) rows.largest_micro_batches = end;
  }
  return rows;
}

int host_size_of(const Cluster& cluster, const Outline& outline, const BlockParallel& block) {
  return timed_host_size(cluster, outline.pipeline, block.data, outline.context, block.tensor);
}

// What a stage among several reserves beyond a probe, which is alone: a communicator, and buffers for a neighbour.
int64_t pipeline_reserved_bytes(const Cluster& cluster, const Outline& outline, const WeightProbe& probe) {
  if (cluster.target.backend != Backend::cuda || outline.pipeline == 1) return 0;
  const int communicators = probe.has_group_of_all || outline.stage_devices() == 1 ? 1 : 0;
  return nccl_bytes(cluster.target, communicators, outline.context, cluster.devices_per_host) -
         nccl_bytes(cluster.target, 0, outline.context - 1, cluster.devices_per_host);
}

// On one of several devices, whatever its groups.
int64_t least_reserved_bytes(const Target& target) {
  return library_bytes(target) + (target.backend == Backend::cuda ? nccl_communicator_bytes(target) : 0);
}

// How much longer a micro-batch takes in one lane than if all its traffic were hidden.
double wait_seconds_of(const ActivationCost& cost) {
  const Busy backward = cost.backward + cost.weight_gradients;
  return std::max(0.0, cost.overlapped_forward_seconds - cost.forward.compute - cost.forward.interference) +
         std::max(0.0, cost.overlapped_backward_seconds - backward.compute - backward.interference);
}

struct Ties {
  std::set<int> blocks;          // that share a parameter with another
  int64_t trained_elements = 0;  // of the table that the first block shares with the loss, if it is trained
};

Ties find_ties(const Graph& step) {
  Ties ties;
  for (const Node& node : step.nodes) {
    for (const ValueId input : node.inputs) {
      const int owner = owner_of_weight(step, input);
      if (owner < 0 || owner == node.site.block) continue;
      ties.blocks.insert({owner, node.site.block});
      const Node& maker = step.producer(input);
      const StateInfo* state = step.state_of(maker.inputs.empty() ? maker : step.producer(maker.inputs[0]));
      if (owner == 0 && state->is_trained() && step.blocks[node.site.block].kind == Block::Kind::loss)
        ties.trained_elements = std::max(ties.trained_elements, element_count(step.shape(input)));
    }
  }
  return ties;
}

// Whether the model makes something larger of its states alone, as T5 does its position bias. A context may split that.
bool expands_states(const Graph& step) {
  std::vector<bool> is_of_states(step.values.size());
  for (const Node& node : step.nodes) {
    if (!std::ranges::all_of(node.inputs, [&](ValueId input) { return is_of_states[input]; })) continue;
    for (const ValueId output : node.outputs) {
      is_of_states[output] = !node.inputs.empty() || step.state_of(node) != nullptr;
      const auto is_smaller = [&](ValueId input) {
        return element_count(step.shape(input)) < element_count(step.shape(output));
      };
      if (!node.inputs.empty() && std::ranges::all_of(node.inputs, is_smaller)) return true;
    }
  }
  return false;
}

// Where the terms of a tied gradient meet depends on the stages and the micro-batches, and a probe has one of each.
void leave_out_tied_sum(const Outline& outline, const Offload& what, WeightCost& cost) {
  if (outline.pipeline > 1) {
    cost.gradients.copies = cost.gradients.copies_back = cost.reloads.copies = 0;
    cost.bytes.passing = cost.bytes.gathered;
  }
  if (what.gradients) cost.bytes.accumulators = cost.bytes.gradients = 0;
}

// Works out one block's PassTimes.
struct PassTimer {
  const Outline& outline;
  bool is_layer;
  bool is_first_block;
  bool may_hide_waits;  // another lane computes meanwhile

  // With overlap, a layer's traffic hides only under its neighbours, which are like it. That of any other block may
  // hide under the layers.
  PassTime time_of(const Busy& activations, double overlapped_seconds, const Busy& weights) const {
    const Busy all = activations + weights;
    if (!outline.overlap) return {all.serial()};
    const double waiting = may_hide_waits ? 0 : overlapped_seconds;
    PassTime time{weights.compute + std::max(waiting, activations.compute + all.interference),
                  all.traffic - all.between_hosts, kOwnShareOfCopies * all.copies, all.between_hosts,
                  kOwnShareOfCopies * all.copies_back};
    if (is_layer) time.own = time.seconds();
    return time;
  }

  // Nothing runs before the first block's weights arrive, or after its gradients leave.
  PassTime exposed(PassTime time, const Busy& weights) const {
    if (outline.overlap && is_first_block) time.own += weights.traffic - weights.interference;
    return time;
  }

  PassTimes run(const ActivationCost& activations, double scale, const WeightCost& weights) const {
    const double count = outline.micro_batches;
    const Busy forward = activations.forward * scale;
    const Busy backward = activations.backward * scale;
    const Busy products = activations.weight_gradients * scale;
    const double overlapped_forward = activations.overlapped_forward_seconds * scale;
    const double overlapped_backward = activations.overlapped_backward_seconds * scale;
    const Busy usual = weights.gradients + weights.reloads * (count > 2 ? (count - 2) / (count - 1) : 0);
    const Busy last = weights.gradients + weights.reloads * (count > 1 ? 1 : 0) + weights.closing;

    PassTimes times;
    times.forward = time_of(forward, overlapped_forward, weights.forward);
    // Without a pipeline, a later micro-batch's first weights travel under the one before.
    if (outline.pipeline > 1 || outline.offload) {
      times.forward = exposed(times.forward, weights.forward);
    } else if (!is_layer) {
      times.forward = {times.forward.own};
    }
    const Busy first = weights.forward + weights.opening;
    times.first_forward = exposed(time_of(forward, overlapped_forward, first), first);
    const bool defers = outline.defers_weights();
    if (defers) {
      times.backward = time_of(backward, overlapped_backward, weights.backward);
      times.weights = time_of(products, 0, usual);
      times.last_gradients = exposed(time_of(products, 0, last), last);
    } else {
      times.backward = time_of(backward + products, overlapped_backward, weights.backward + usual);
      times.last_gradients = exposed(time_of(backward + products, overlapped_backward, weights.backward + last), last);
    }
    // The gradients at the model's two ends may travel during another pass.
    if (!is_layer) {
      times.backward = {times.backward.own};
      times.weights = {times.weights.own};
      if (defers && !is_first_block) times.last_gradients = {times.last_gradients.own};
    }
    times.opening = time_of({}, 0, weights.opening);
    times.closing = time_of({}, 0, weights.closing);
    times.update = time_of({}, 0, weights.update);
    times.update.own = times.update.seconds();
    const Busy all = (forward + backward + products + weights.forward + weights.backward + weights.gradients) * count +
                     weights.reloads * (count - 1) + weights.opening + weights.closing + weights.update;
    times.whole_step = {0, all.traffic - all.between_hosts, all.copies, all.between_hosts, all.copies_back};
    return times;
  }
};

// `activations` is for `probed_rows` rows. A row costs no less in a smaller piece.
BlockCost scale_activations(const ActivationCost& activations, int64_t probed_rows, const DeviceRows& rows) {
  const auto scaled = [&](int64_t bytes, int64_t to_rows) {
    return static_cast<int64_t>(static_cast<double>(bytes) * static_cast<double>(to_rows) /
                                static_cast<double>(probed_rows));
  };
  return {.saved_bytes = scaled(activations.saved_bytes, rows.most),
          .deferred_bytes = scaled(activations.deferred_bytes, rows.most),
          .working_bytes = scaled(activations.working_bytes, std::min(rows.lane, probed_rows)),
          .output_bytes = scaled(activations.output_bytes, rows.most),
          .least_share = static_cast<double>(rows.least) / static_cast<double>(rows.most),
          .has_backward_pass = activations.backward.serial() + activations.weight_gradients.serial() > 0};
}

// What the layer saves goes to the host after its forward pass, and is on the device only during its own passes.
ActivationCost with_saved_on_host(ActivationCost cost, const Link& link) {
  const double seconds = transfer_seconds(link, cost.saved_bytes);
  cost.forward.copies_back += seconds;
  cost.backward.copies += seconds;
  cost.working_bytes += std::exchange(cost.saved_bytes, 0);
  return cost;
}

BlockPins block_pins_of(const ParallelPins& pins, const BlockPins& own) {
  return {own.zero ? own.zero : pins.zero, own.sequence ? own.sequence : pins.sequence,
          own.recompute ? own.recompute : pins.recompute};
}

}  // namespace

PassTimes& PassTimes::operator+=(const PassTimes& other) {
  forward += other.forward;
  backward += other.backward;
  weights += other.weights;
  first_forward += other.first_forward;
  last_gradients += other.last_gradients;
  opening += other.opening;
  closing += other.closing;
  update += other.update;
  whole_step += other.whole_step;
  return *this;
}

Link link_between_stages(const OutlineCosts& costs, int stage, int other) {
  Link link =
      link_between(*costs.cluster, stage * costs.outline.stage_devices(), other * costs.outline.stage_devices());
  link.bytes_per_second *= link.one_way_gain;
  return link;
}

OutlineCosts narrowed(OutlineCosts costs, const BlockPins& pins) {
  for (KindCosts& kind : costs.kinds) {
    std::erase_if(kind.options, [&](const BlockCost& option) {
      const BlockParallel& block = option.parallel;
      return (pins.zero && !kind.pins.zero && block.data * costs.outline.context > 1 && block.zero != pins.zero) ||
             (pins.sequence && !kind.pins.sequence && block.tensor > 1 && block.sequence != pins.sequence) ||
             (pins.recompute && !kind.pins.recompute && kind.is_layer && block.recompute != pins.recompute);
    });
  }
  return costs;
}

CostModel::CostModel(const Graph& step, const Cluster& cluster, std::span<const BlockPins> block_pins)
    : CostModel(step, fold_repeated_layers(step), cluster, block_pins) {}

CostModel::CostModel(const Graph& step, FoldedStep folded, const Cluster& cluster,
                     std::span<const BlockPins> block_pins)
    : rows_(batch_shape_of(step).rows),
      length_(batch_shape_of(step).length),
      context_splits_weights_(expands_states(folded.graph)),
      prober_(std::move(folded.graph), cluster) {
  const Ties ties = find_ties(prober_.folded());
  tied_elements_ = ties.trained_elements;
  for (const Node& node : step.nodes) {
    const StateInfo* state = step.state_of(node);
    if (state == nullptr || state->kind == StateKind::constant) continue;
    const TensorType& type = step.type(node.outputs[0]);
    const int64_t bytes = element_count(type.shape) * element_bytes(type.dtype);
    (state->is_frozen ? frozen_bytes_ : trained_state_bytes_) += bytes;
    if (state->is_trained()) gradient_bytes_ += element_count(type.shape) * element_bytes(DType::f32);
  }
  for (size_t block = 0; block < step.blocks.size(); ++block) {
    const BlockPins pins = block_pins.empty() ? BlockPins{} : block_pins[block];
    const int folded_block = folded.kinds[block];
    size_t kind = 0;
    while (kind < kinds_.size() && (folded_blocks_[kind] != folded_block || kinds_[kind].pins != pins)) ++kind;
    if (kind == kinds_.size()) {
      folded_blocks_.push_back(folded_block);
      kinds_.push_back({.is_layer = step.blocks[block].kind == Block::Kind::layer,
                        .is_tied = ties.blocks.contains(folded_block),
                        .pins = pins});
    }
    ++kinds_[kind].count;
    blocks_.push_back(static_cast<int>(kind));
  }
}

ActivationSetting CostModel::rough_setting(const Outline& outline, const BlockParallel& block) const {
  const int64_t rows = std::clamp<int64_t>(kRoughTokens * outline.context / length_, 1, rows_);
  return {outline.context, block.tensor, rows, block.sequence, block.recompute, host_size_of(cluster(), outline, block),
          block.expert};
}

OutlineCosts CostModel::costs_of(const Outline& given, const ParallelPins& pins, Detail detail) {
  OutlineCosts costs{&cluster(), given, detail == Detail::rough_sketch ? kRoughShare : 1, detail != Detail::outline,
                     blocks_,    kinds_};
  costs.tied_elements = tied_elements_;
  const Outline& outline = costs.outline;
  if (costs.is_sketch) costs.outline.overlap = pins.overlap.value_or(true);
  const bool is_deep = outline.pipeline > std::ssize(blocks_);
  if (outline.virtual_stages > 1 || (is_deep && !costs.is_sketch))
    costs.fixed_first_blocks = balanced_cuts(outline.pipeline * outline.virtual_stages);

  std::map<int, DeviceRows> rows;  // by the data degree
  for (const int tensor : outline.tensor_degrees) {
    const int data = outline.pool / tensor;
    rows[data] = find_device_rows({rows_, data, outline.lanes}, outline.micro_batches);
    costs.largest_micro_batches = rows[data].largest_micro_batches;
  }
  const auto activation_setting = [&](const BlockParallel& block) {
    ActivationSetting setting = rough_setting(outline, block);
    if (detail != Detail::rough_sketch) setting.rows = rows[block.data].lane;
    return setting;
  };
  // To the weights, a context's ranks are data ranks. So sketches can share their probes.
  const int context = costs.is_sketch && !context_splits_weights_ ? 1 : outline.context;
  const auto weight_setting = [&](const BlockParallel& block) {
    Offload what = block.offload;
    what.activations = false;
    return WeightSetting{block.data * outline.context / context,  context,     block.tensor, block.zero, what,
                         host_size_of(cluster(), outline, block), block.expert};
  };

  std::vector<std::vector<BlockParallel>> options;
  std::set<ActivationSetting> activation_settings;
  std::set<WeightSetting> weight_settings;
  for (const KindCosts& kind : kinds_) {
    BlockPins own = block_pins_of(pins, kind.pins);
    if (!kind.is_layer) own.recompute = pins.recompute.value_or(Recompute::none);
    for (const BlockParallel& block : options.emplace_back(list_block_options(outline, own, kind.is_layer))) {
      activation_settings.insert(activation_setting(block));
      weight_settings.insert(weight_setting(block));
    }
  }
  prober_.prepare(activation_settings, weight_settings);

  for (size_t kind = 0; kind < kinds_.size(); ++kind) {
    const PassTimer timer{outline, kinds_[kind].is_layer, kind == 0, costs.is_sketch || outline.lanes > 1};
    costs.kinds[kind].options.reserve(options[kind].size());
    for (const BlockParallel& block : options[kind]) {
      const ActivationSetting setting = activation_setting(block);
      const ActivationCost& on_device = prober_.activations(setting)[folded_blocks_[kind]];
      const ActivationCost activations =
          block.offload.activations ? with_saved_on_host(on_device, cluster().to_host_memory) : on_device;
      const WeightProbe& weights = prober_.weights(weight_setting(block));
      const DeviceRows& held = rows[block.data];
      // Where micro-batches differ, a pipeline may fill and drain with the smallest.
      const double later_stages = outline.pipeline - 1;
      const double mean_rows = (held.mean * outline.micro_batches + static_cast<double>(held.least) * later_stages) /
                               (outline.micro_batches + later_stages);
      const double scale = costs.optimism * mean_rows / static_cast<double>(setting.rows);
      BlockCost& cost = costs.kinds[kind].options.emplace_back(scale_activations(activations, setting.rows, held));
      cost.parallel = block;
      cost.is_layer = kinds_[kind].is_layer;
      if (costs.is_sketch && outline.overlap) {
        const bool may_have_lanes = held.most > 1 && !outline.offload;
        cost.wait_seconds = scale * wait_seconds_of(activations) * (may_have_lanes ? kLanesShareOfWaits : 1);
      }
      WeightCost weight_cost = weights.blocks[folded_blocks_[kind]];
      if (kinds_[kind].is_tied) leave_out_tied_sum(outline, block.offload, weight_cost);
      cost.times = timer.run(activations, scale, weight_cost);
      cost.weight_bytes = weight_cost.bytes;
      if (block.offload.activations)
        cost.weight_bytes.host += scale_activations(on_device, setting.rows, held).saved_bytes;
      cost.reserved_bytes = context == outline.context
                                ? weights.reserved_bytes + pipeline_reserved_bytes(cluster(), outline, weights)
                                : least_reserved_bytes(cluster().target);
    }
  }
  return costs;
}

std::vector<MeshWork> CostModel::work_of(std::span<const Outline> meshes, const ParallelPins& pins) {
  const BlockPins quickest{0, pins.sequence, Recompute::none};
  std::set<ActivationSetting> settings;
  for (const Outline& mesh : meshes) {
    for (const BlockParallel& block : list_block_options(mesh, quickest)) settings.insert(rough_setting(mesh, block));
  }
  prober_.prepare(settings, {});

  std::vector<MeshWork> totals;
  for (const Outline& mesh : meshes) {
    constexpr double kNone = std::numeric_limits<double>::infinity();
    std::vector<MeshWork> best(kinds_.size(), {kNone, kNone, kNone});
    for (const BlockParallel& block : list_block_options(mesh, quickest)) {
      const ActivationSetting setting = rough_setting(mesh, block);
      const std::vector<ActivationCost>& costs = prober_.activations(setting);
      const double scale = static_cast<double>(ceil_div(rows_, block.data)) / static_cast<double>(setting.rows);
      for (size_t kind = 0; kind < kinds_.size(); ++kind) {
        const ActivationCost& cost = costs[folded_blocks_[kind]];
        const Busy all = cost.forward + cost.backward + cost.weight_gradients;
        const double least = std::max(all.compute + all.interference, kinds_[kind].is_layer ? all.traffic : 0);
        const double expected =
            std::max(least, all.compute + all.interference + kLanesShareOfWaits * wait_seconds_of(cost));
        best[kind] = {std::min(best[kind].least_seconds, kRoughShare * scale * least),
                      std::min(best[kind].expected_seconds, scale * expected),
                      std::min(best[kind].saved_bytes, scale * static_cast<double>(cost.saved_bytes))};
      }
    }
    MeshWork& total = totals.emplace_back();
    for (size_t kind = 0; kind < kinds_.size(); ++kind) {
      total.least_seconds += kinds_[kind].count * best[kind].least_seconds;
      total.expected_seconds += kinds_[kind].count * best[kind].expected_seconds;
      total.saved_bytes += kinds_[kind].count * best[kind].saved_bytes;
    }
  }
  return totals;
}

const std::vector<int>& CostModel::balanced_cuts(int parts) {
  std::vector<int>& cuts = balanced_cuts_[parts];
  if (!cuts.empty()) return cuts;
  const std::vector<double> folded_flops = flops_of_blocks(prober_.folded());
  std::vector<double> flops;
  for (const int kind : blocks_) flops.push_back(folded_flops[folded_blocks_[kind]]);
  return cuts = balance(flops, parts);
}

}  // namespace redco
