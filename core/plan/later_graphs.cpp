#include "core/plan/later_graphs.h"

#include <cmath>

#include "core/base/workers.h"
#include "core/ir/ops/sources.h"
#include "core/plan/parallel.h"
#include "core/plan/working_copies.h"
#include "core/schedule/recompute.h"
#include "core/workload/step.h"

namespace redco {
namespace {

// A KV cache holds all the rows at once, and generation has no sequence to split. The tactics keep their numbers, which
// the states' splits refer to.
Strategy for_generation(Strategy strategy) {
  for (const Axis axis : AxisList(kTimeAxes)) strategy.mesh.axes[axis].size = 1;
  for (Tactic& tactic : strategy.tactics) {
    using enum TacticKind;
    if (tactic.kind != data && tactic.kind != tensor && tactic.kind != expert && tactic.kind != zero)
      tactic.blocks = {0, 0};
  }
  return strategy;
}

// Answers are generated with no ZeRO. Where that splits the weights because they are too large, tensor parallelism
// takes over its innermost axes, up to about a host's devices.
Strategy for_rollouts(Strategy strategy) {
  constexpr int kMostTensorRanks = 8;
  strategy = for_generation(std::move(strategy));
  AxisSet tensor;
  AxisSet spare;
  for (Tactic& tactic : strategy.tactics) {
    if (tactic.kind == TacticKind::tensor) tensor = tensor | tactic.axes.set();
    if (tactic.kind != TacticKind::zero) continue;
    if (tactic.zero == 3) spare = spare | tactic.axes.set();
    tactic.blocks = {0, 0};
  }
  AxisSet taken;
  const AxisList axes(spare - tensor);
  for (size_t index = axes.size();
       index-- > 0 && strategy.mesh.size(tensor | taken | AxisSet{axes[index]}) <= kMostTensorRanks;)
    taken.add(axes[index]);
  for (Tactic& tactic : strategy.tactics) {
    if (tactic.kind == TacticKind::data) tactic.axes = tactic.axes.without(taken);
  }
  if (!taken.empty()) strategy.tactics.push_back({TacticKind::tensor, AxisList(taken)});
  return strategy;
}

// A model with other blocks is split throughout as the main one's commonest layer is.
Strategy for_other_model(Strategy strategy, const Graph& step, const Graph& other) {
  BlockParallel parallel = parallel_of(step, strategy).block;
  const Mesh& mesh = strategy.mesh;
  parallel.data = mesh.size(mesh.device_axes() - mesh.named(kContextAxis).set()) / parallel.tensor;
  parallel.recompute = Recompute::none;
  parallel.offload = {};
  if (count_experts(other) == 0) parallel.expert = 1;
  strategy.tactics.clear();
  add_tactics(strategy, parallel);
  strategy.first_blocks = balance(flops_of_blocks(other), static_cast<int>(strategy.first_blocks.size()));
  return strategy;
}

// Only the states' own layouts then count.
Strategy without_tactics(Strategy strategy) {
  for (Tactic& tactic : strategy.tactics) tactic.blocks = {0, 0};
  return strategy;
}

void note_splits(const CompiledStep& step, HeldStates& held) {
  for (const Node& node : step.sharded.graph.nodes) {
    if (const auto* state = node.op.get_if<State>()) held.splits.emplace(state->index, step.state_splits[state->index]);
  }
}

// Of each input that has a sequence.
std::map<std::string_view, Shape> token_grids(const Graph& graph) {
  std::map<std::string_view, Shape> grids;
  for (const Node& node : graph.nodes) {
    const auto* input = node.op.get_if<Input>();
    if (input != nullptr && has_dim(graph.shape(node.outputs[0]), kSequenceDim))
      grids[input->name.text()] = graph.shape(node.outputs[0]);
  }
  return grids;
}

// A micro-batch holds as many rows as fit in the room that the main graph's has. A pipeline wants many micro-batches,
// so there it never holds more.
Strategy for_other_batch(Strategy strategy, const Graph& step, const Graph& other, Backend backend) {
  const std::map<std::string_view, Shape> grids = token_grids(step);
  const std::map<std::string_view, Shape> other_grids = token_grids(other);
  if (other_grids == grids && batch_shape_of(other).rows == batch_shape_of(step).rows) return strategy;
  int64_t rows = strategy.mesh.stages > 1 || grids.empty() ? strategy.micro_batch_size : batch_shape_of(other).rows;
  for (const auto& [input, shape] : other_grids) {
    if (grids.contains(input))
      rows = std::min(rows, strategy.micro_batch_size * grids.at(input)[1].size / shape[1].size);
  }
  strategy.micro_batch_size = std::max<int64_t>(rows, 1);
  set_time_axes(strategy, other, backend);
  return strategy;
}

// The layers that change are spread evenly, so that each stage has its share.
void change_recomputation(Strategy& strategy, const Graph& step, double change) {
  std::vector<Recompute> modes = recompute_of_blocks(step, strategy);
  const Recompute wanted = change < 0 ? Recompute::none : Recompute::full;
  double owed = change < 0 ? 0 : 1 - change;  // so that the count is rounded towards less memory
  for (size_t block = 0; block < modes.size(); ++block) {
    if (step.blocks[block].kind != Block::Kind::layer || std::min(modes[block], Recompute::full) == wanted ||
        (owed += std::abs(change)) < 1)
      continue;
    modes[block] = wanted;
    owed -= 1;
  }
  // The others keep their numbers, which the states' splits refer to.
  const Strategy before = strategy;
  for (Tactic& tactic : strategy.tactics) {
    if (tactic.kind == TacticKind::recompute || tactic.kind == TacticKind::offload) tactic.blocks = {0, 0};
  }
  for (int block = 0; block < std::ssize(modes); ++block) {
    // A layer that no longer recomputes saves far more than the host was to take.
    Offload what = before.offload_of(block);
    what.activations &= modes[block] >= recompute_of(step, before, block);
    if (what.any())
      strategy.tactics.push_back({.kind = TacticKind::offload, .blocks = {block, block + 1}, .what = what});
    if (modes[block] != Recompute::none)
      strategy.tactics.push_back({TacticKind::recompute, {}, {block, block + 1}, 0, modes[block]});
  }
}

}  // namespace

Strategy strategy_for_shape(Strategy strategy, const Graph& step, const StepShape& shape, Backend backend) {
  strategy.micro_batch_size = shape.micro_batch_size;
  if (shape.recomputation != 0) change_recomputation(strategy, step, shape.recomputation);
  set_time_axes(strategy, step, backend);
  return strategy;
}

std::vector<CompiledStep> compile_later_graphs(const CompiledStep& step, const Workload& workload, Backend backend) {
  HeldStates held{.on_host = step.host_states};
  note_splits(step, held);
  std::vector<CompiledStep> compiled(workload.graphs.size() - 1);
  std::vector<const Graph*> passes;
  for (const NamedGraph& each : workload.graphs) {
    if (each.name.kind == ProgramKind::rollout && !workload.steps.empty()) passes.push_back(&each.graph);
  }
  const Strategy rollouts = for_rollouts(step.strategy);
  const std::optional<WorkingCopies> copies =
      passes.empty() ? std::nullopt : std::optional(WorkingCopies(passes, rollouts, held));
  const auto compile = [&](int before) {
    const NamedGraph& later = workload.graphs[before + 1];
    const ProgramKind kind = later.name.kind;
    if (copies && (kind == ProgramKind::rollout || kind == ProgramKind::rollout_weights)) {
      compiled[before] = kind == ProgramKind::rollout ? compile_step(copies->adopted_by(later.graph), rollouts, held)
                                                      : compile_step(copies->filler(), without_tactics(rollouts), held);
      compiled[before].shares_caches = true;
      return;
    }
    const auto strategy = [&] {
      if (kind == ProgramKind::reward)
        return for_other_batch(for_other_model(step.strategy, workload.main(), later.graph), workload.main(),
                               later.graph, backend);
      if (has_kv_cache(later.graph)) return for_generation(step.strategy);
      if (kind != ProgramKind::step) return for_other_batch(step.strategy, workload.main(), later.graph, backend);
      return strategy_for_shape(step.strategy, later.graph, workload.steps[later.name.shape], backend);
    };
    compiled[before] = compile_step(later.graph, strategy(), held);
  };
  // The smaller steps bring no state that another graph changes.
  const int smaller_steps = std::max(static_cast<int>(workload.steps.size()) - 1, 0);
  for_each_in_parallel(smaller_steps, compile);
  for (int before = smaller_steps; before < std::ssize(compiled); ++before) {
    compile(before);
    note_splits(compiled[before], held);
  }
  return compiled;
}

}  // namespace redco
