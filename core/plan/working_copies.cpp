#include "core/plan/working_copies.h"

#include <algorithm>

#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/shard/tactics.h"

namespace redco {
namespace {

bool only_narrows(const Graph& graph, const Node& node) {
  return node.op.is<Copy>() && graph.type(node.outputs[0]).dtype == DType::bf16 &&
         graph.shape(node.outputs[0]) == graph.shape(node.inputs[0]);
}

struct WeightUse {
  bool is_narrow = true;  // it is only ever read as bf16
  std::set<int> blocks;   // that read it
};

std::map<int, WeightUse> find_weight_uses(std::span<const Graph* const> passes) {
  std::map<int, WeightUse> uses;
  for (const Graph* pass : passes) {
    for (const Node& node : pass->nodes) {
      for (const ValueId input : node.inputs) {
        const Node& maker = pass->producer(input);
        const bool is_narrowed = only_narrows(*pass, maker);
        const auto* state = (is_narrowed ? pass->producer(maker.inputs[0]) : maker).op.get_if<State>();
        if (state == nullptr) continue;
        uses[state->index].is_narrow &= is_narrowed || only_narrows(*pass, node);
        uses[state->index].blocks.insert(node.site.block);
      }
    }
  }
  return uses;
}

bool lie_alike(std::span<const Split> first, std::span<const Split> second) {
  return std::ranges::equal(first, second,
                            [](const Split& a, const Split& b) { return a.dim == b.dim && a.axis == b.axis; });
}

}  // namespace

WorkingCopies::WorkingCopies(std::span<const Graph* const> passes, const Strategy& strategy, HeldStates& held)
    : base_(without_nodes(*passes[0])), count_(static_cast<int>(base_.states.size())) {
  const Graph& graph = *passes[0];
  for (const StateInfo& state : graph.states) {
    base_.states.push_back(
        {.name = "working." + state.name, .is_frozen = true, .nf4 = state.nf4, .is_working_copy = true});
  }
  const Sharding wanted = apply_tactics(graph, strategy);
  std::map<int, WeightUse> uses = find_weight_uses(passes);
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const StateInfo* state = graph.state_of(node);
    if (state == nullptr || state->kind != StateKind::parameter) continue;
    const int index = node.op.get<State>().index;
    const TensorType& type = graph.type(node.outputs[0]);
    WorkingCopy copy{type, uses[index].is_narrow ? DType::bf16 : type.dtype, {node.site.block}};
    for (const int block : uses[index].blocks) {
      if (std::ranges::none_of(copy.blocks,
                               [&](int other) { return strategy.stage_of(other) == strategy.stage_of(block); }))
        copy.blocks.push_back(block);
    }
    // A frozen weight on the host is there for lack of room, and each stage has its own already.
    const bool is_on_host = held.on_host && held.on_host->contains(index);
    const bool is_in_place = lie_alike(held.splits[index], wanted[id]) && copy.dtype == type.dtype;
    if (state->is_frozen ? is_on_host || is_in_place : is_in_place && !is_on_host && copy.blocks.size() == 1) continue;
    copies_[index] = std::move(copy);
    held.splits[count_ + index] = wanted[id];
  }
}

Graph WorkingCopies::adopted_by(const Graph& pass) const {
  Graph graph = base_;
  std::vector<Value> values(pass.values.size());
  for (const Node& node : pass.nodes) {
    graph.site = node.site;
    Inputs inputs;
    for (const ValueId input : node.inputs) inputs.push_back(values[input]);
    const auto* state = node.op.get_if<State>();
    if (state != nullptr && copies_.contains(state->index)) {
      const WorkingCopy& copy = copies_.at(state->index);
      values[node.outputs[0]] = graph.add(State{count_ + state->index}, {}, {copy.dtype, copy.original.shape});
    } else if (only_narrows(pass, node) && inputs[0].dtype() == DType::bf16) {
      values[node.outputs[0]] = inputs[0];
    } else {
      const std::vector<Value> outputs = graph.add_like(pass, node, inputs);
      for (size_t index = 0; index < outputs.size(); ++index) values[node.outputs[index]] = outputs[index];
    }
  }
  return graph;
}

// It has a result so that it is never empty.
Graph WorkingCopies::filler() const {
  Graph graph = base_;
  graph.results.push_back({"copies", fill(graph, static_cast<float>(copies_.size()), {DType::f32, {}}).id});
  for (const auto& [index, copy] : copies_) {
    graph.site = {copy.blocks[0]};
    const Value weight = graph.add(State{index}, {}, copy.original);
    for (const int block : copy.blocks) {
      graph.site = {block};
      const Value target = graph.add(State{count_ + index}, {}, {copy.dtype, weight.shape()});
      graph.site.phase = Phase::update;
      graph.add_node(Assign{}, {target, weight}, {});
    }
  }
  return remove_dead_nodes(graph);
}

}  // namespace redco
