#include "core/plan/space.h"

#include <set>

#include "core/base/units.h"
#include "core/ir/ops/sources.h"
#include "core/plan/probe.h"
#include "core/plan/simulate.h"
#include "core/schedule/offload.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// Beyond this, a rank's number of virtual stages only doubles.
constexpr int kMostCountedVirtualStages = 8;

template <typename T>
std::vector<T> pinned_or(const std::optional<T>& pin, std::vector<T> choices) {
  return pin ? std::vector<T>{*pin} : choices;
}

std::vector<int> divisors_of(int number, const std::optional<int>& pin) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0 && pin.value_or(divisor) == divisor) divisors.push_back(divisor);
  }
  return divisors;
}

// Blocks can differ in degree only if each takes the innermost axes of one mesh. They do so only within a host.
std::vector<int> list_mixable_degrees(const Outline& mesh, const Cluster& cluster) {
  std::vector<int> degrees{1};
  for (const int factor : prime_factors(mesh.pool)) {
    const int tensor = degrees.back() * factor;
    const int host = timed_host_size(cluster, mesh.pipeline, mesh.pool / tensor, mesh.context, tensor);
    if (tensor > host || host != cluster.devices_per_host) break;
    degrees.push_back(tensor);
  }
  return degrees;
}

// The training state leaves in two steps: gradients would move for each micro-batch, so they go last. Beside a model
// that is mostly frozen, only the leanest plan moves that state, unless the job asks for it.
std::vector<Offload> list_offloads(const Graph& step, bool must_move_state) {
  int64_t weight_bytes = 0;
  int64_t state_bytes = 0;
  const std::set<int> weights =
      find_host_states(step, {.tactics = {{.kind = TacticKind::offload, .what = {.weights = true}}}});
  for (const Node& node : step.nodes) {
    if (step.state_of(node) == nullptr) continue;
    const TensorType& type = step.type(node.outputs[0]);
    (weights.contains(node.op.get<State>().index) ? weight_bytes : state_bytes) +=
        element_count(type.shape) * element_bytes(type.dtype);
  }
  constexpr int64_t kNegligible = 4;  // times less than the other
  const bool has_weights = kNegligible * kNegligible * weight_bytes > state_bytes;
  const bool has_state = must_move_state || kNegligible * state_bytes > weight_bytes;
  std::vector<Offload> offloads;
  if (!must_move_state) offloads.emplace_back();
  if (!must_move_state && has_weights) offloads.push_back({.weights = true});
  if (has_state) offloads.push_back({.state = true});
  if (has_state && has_weights) offloads.insert(offloads.end(), {{.weights = true, .state = true}, kTrainingState});
  offloads.push_back({.weights = has_weights, .state = true, .gradients = true});
  return offloads;
}

}  // namespace

SearchSpace::SearchSpace(const Graph& step, const Cluster& cluster, int devices, const ParallelPins& pins,
                         bool mixes_degrees)
    : step_(step),
      cluster_(cluster),
      devices_(devices),
      pins_(pins),
      mixes_degrees_(mixes_degrees && !pins.data && !pins.tensor && !pins.micro_batch_size &&
                     pins.expert.value_or(1) == 1),
      rows_(batch_shape_of(step).rows),
      experts_(count_experts(step)),
      splits_batch_(!has_kv_cache(step)),
      has_long_rows_(has_long_rows(step, cluster.target.backend)),
      offloads_(list_offloads(step, pins.offload == true)) {}

std::vector<Outline> SearchSpace::meshes() const {
  std::vector<Outline> meshes;
  for (const int pipeline : divisors_of(devices_, pins_.pipeline)) {
    for (const int context : divisors_of(devices_ / pipeline, pins_.context)) {
      Outline mesh{pipeline, context, devices_ / pipeline / context};
      for (const int tensor : divisors_of(mesh.pool, pins_.tensor)) {
        mesh.tensor_degrees = {tensor};
        if (pins_.data.value_or(mesh.pool / tensor) != mesh.pool / tensor) continue;
        for (const int expert : divisors_of(mesh.pool, pins_.expert)) {
          mesh.expert = expert;
          if (pins_.expert || is_worth_trying(mesh)) meshes.push_back(mesh);
        }
      }
      mesh.expert = 1;
      mesh.tensor_degrees = list_mixable_degrees(mesh, cluster_);
      if (mixes_degrees_ && mesh.tensor_degrees.size() > 1) meshes.push_back(mesh);
    }
  }
  return meshes;
}

// The experts' ranks gather each other's tokens, which beyond a few hosts costs more than any split saves.
bool SearchSpace::is_worth_trying(const Outline& mesh) const {
  constexpr int kMostHosts = 4;
  const bool is_few = devices_ <= cluster_.devices_per_host;
  return mesh.expert == 1 || (mesh.expert <= experts_ && mesh.expert <= kMostHosts * cluster_.devices_per_host &&
                              (is_few || mesh.expert % mesh.tensor_degrees[0] == 0));
}

// Every number of micro-batches that some micro_batch_size gives.
std::vector<Outline> SearchSpace::sketches_of(Outline mesh) const {
  std::set<int> counts;
  for (const int tensor : mesh.tensor_degrees) {
    const RowSplit split{rows_, mesh.pool / tensor};
    for (int64_t size = pins_.micro_batch_size.value_or(1);;) {
      const int count = splits_batch_ ? split.micro_batches_for(size) : 1;
      counts.insert(count);
      if (count == 1 || pins_.micro_batch_size) break;
      size = std::max(size + 1, ceil_div(ceil_div(rows_, split.data), count - 1));
    }
  }
  std::vector<Outline> sketches;
  const bool is_gpu = cluster_.target.backend == Backend::cuda;
  for (const bool offload : pinned_or<bool>(pins_.offload, is_gpu ? std::vector{false, true} : std::vector{false})) {
    // An offloaded step waits for the host, so what mixed degrees gain is small and a matter of luck.
    if (offload && mesh.tensor_degrees.size() > 1) continue;
    mesh.has_long_rows = has_long_rows_;
    mesh.offload = offload;
    if (offload) mesh.offloads = offloads_;
    for (const int count : counts) {
      mesh.micro_batches = count;
      sketches.push_back(mesh);
    }
  }
  return sketches;
}

std::vector<Outline> SearchSpace::outlines_of(Outline sketch) const {
  sketch.lanes = 2;
  const auto suits_lanes = [&](int tensor) {
    const RowSplit split{rows_, sketch.pool / tensor};
    return sketch.context * tensor * sketch.expert > 1 && split.most_rows(sketch.micro_batches) >= 2 &&
           micro_batch_size_of(sketch, split.data);
  };
  const bool may_have_lanes =
      splits_batch_ && !sketch.offload && std::ranges::any_of(sketch.tensor_degrees, suits_lanes);

  std::vector<Outline> outlines;
  const auto add = [&](bool overlap, int lanes, bool has_slack) {
    sketch.overlap = overlap;
    sketch.lanes = lanes;
    sketch.pipeline_slack = has_slack;
    if (pins_.overlap.value_or(overlap) == overlap) outlines.push_back(sketch);
  };
  for (const auto& [schedule, virtual_stages] : schedules_of(sketch.pipeline)) {
    sketch.schedule = schedule;
    sketch.virtual_stages = virtual_stages;
    add(false, 1, false);
    add(true, 1, false);
    if (may_have_lanes) add(true, 2, false);
    if (sketch.pipeline > 1 && virtual_stages == 1 && sketch.micro_batches > 1) add(true, 1, true);
  }
  return outlines;
}

// Without a pipeline, a schedule only reorders the same work.
std::vector<std::pair<PipelineSchedule, int>> SearchSpace::schedules_of(int stages) const {
  using enum PipelineSchedule;
  if (pins_.schedule && pins_.schedule != interleaved) return {{*pins_.schedule, pins_.virtual_stages.value_or(1)}};
  if (pins_.virtual_stages > 1) return {{interleaved, pins_.virtual_stages.value_or(2)}};
  std::vector<std::pair<PipelineSchedule, int>> schedules;
  if (!pins_.schedule) schedules.emplace_back(one_f_one_b, 1);
  if (!pins_.schedule && stages > 1) schedules.insert(schedules.end(), {{zero_bubble, 1}, {gpipe, 1}});
  if (stages > 1 && !pins_.virtual_stages) {
    for (int count = 2; stages * (count - 1) < std::ssize(step_.blocks);
         count = count < kMostCountedVirtualStages ? count + 1 : 2 * count) {
      schedules.emplace_back(interleaved, count);
    }
  }
  if (schedules.empty()) schedules.emplace_back(interleaved, 2);
  return schedules;
}

// A saved plan has only this size, so it must lead back to the outline's number of micro-batches.
std::optional<int64_t> SearchSpace::micro_batch_size_of(const Outline& outline, int data) const {
  const RowSplit split{rows_, data, outline.lanes};
  const int64_t size = pins_.micro_batch_size.value_or(split.most_rows(outline.micro_batches));
  if (!splits_batch_) return size;
  if (size < outline.lanes || split.micro_batches_for(size) != outline.micro_batches) return std::nullopt;
  return size;
}

std::optional<Strategy> SearchSpace::strategy_of(const Arrangement& arrangement) const {
  const auto& [outline, blocks, first_blocks] = arrangement;
  const BlockParallel common = blocks[commonest_layer(step_, blocks)];
  const std::optional<int64_t> micro_batch_size = micro_batch_size_of(outline, common.data);
  if (!micro_batch_size) return std::nullopt;
  Strategy strategy = empty_strategy(step_, {.block = common,
                                             .context = outline.context,
                                             .micro_batch_size = *micro_batch_size,
                                             .schedule = outline.schedule,
                                             .overlap = outline.overlap});
  strategy.mesh.stages = outline.pipeline;
  strategy.mesh.axes[kLaneAxis].size = outline.lanes;
  strategy.first_blocks = first_blocks;
  strategy.pipeline_slack = outline.pipeline_slack;
  if (outline.overlap) strategy.host_size = host_size_for_streams(strategy.mesh, cluster_);
  strategy.host_axes = choose_host_axes(strategy.mesh, cluster_);

  // Only layers recompute, so the blocks beside them can share their tactics.
  const int count = static_cast<int>(blocks.size());
  for (int begin = 0, end = 0; begin < count; begin = end) {
    BlockParallel run = blocks[begin];
    for (bool has_layer = false; end < count; ++end) {
      const bool is_layer = step_.blocks[end].kind == Block::Kind::layer;
      BlockParallel next = blocks[end];
      if (is_layer && !has_layer && next.offload == run.offload) run.recompute = next.recompute;
      if (!is_layer) next.recompute = run.recompute;
      if (next != run) break;
      has_layer = has_layer || is_layer;
    }
    add_tactics(strategy, run, begin == 0 && end == count ? BlockRange{} : BlockRange{begin, end});
  }
  set_time_axes(strategy, step_, cluster_.target.backend);
  return strategy;
}

std::vector<BlockParallel> list_block_options(const Outline& outline, const BlockPins& pins, bool is_layer) {
  using enum Recompute;
  const std::vector<Recompute> modes =
      outline.has_long_rows ? std::vector{none, selective, full, chunked} : std::vector{none, selective, full};
  std::vector<BlockParallel> options;
  for (const int tensor : outline.tensor_degrees) {
    const int data = outline.pool / tensor;
    for (const bool sequence :
         pinned_or<bool>(pins.sequence, tensor > 1 ? std::vector{false, true} : std::vector{false})) {
      for (const Recompute recompute : pinned_or(pins.recompute, modes)) {
        for (const int zero :
             pinned_or(pins.zero, data * outline.context > 1 ? std::vector{0, 1, 2, 3} : std::vector{0})) {
          for (Offload what : outline.offloads) {
            options.push_back({data, tensor, zero, sequence, recompute, outline.expert, what});
            // The link to the host is too slow for more than a layer's input.
            what.activations = outline.offload && is_layer && recompute >= full;
            if (what.activations) options.push_back({data, tensor, zero, sequence, recompute, outline.expert, what});
          }
        }
      }
    }
  }
  return options;
}

int count_techniques(const Outline& outline) {
  return static_cast<int>(std::ranges::count(
      std::array{outline.pipeline > 1, outline.context > 1, outline.tensor_degrees.back() > 1,
                 outline.tensor_degrees.size() > 1, outline.expert > 1, outline.offload, outline.overlap,
                 outline.lanes > 1, outline.pipeline_slack, outline.schedule != PipelineSchedule::one_f_one_b},
      true));
}

int count_techniques(const Arrangement& arrangement) {
  const auto any = [&](auto predicate) { return std::ranges::any_of(arrangement.blocks, predicate) ? 1 : 0; };
  const BlockParallel& first = arrangement.blocks[0];
  return count_techniques(arrangement.outline) + any([](const BlockParallel& block) { return block.zero > 1; }) +
         any([](const BlockParallel& block) { return block.recompute != Recompute::none; }) +
         any([&](const BlockParallel& block) { return block.zero != first.zero || block.sequence != first.sequence; });
}

}  // namespace redco
