#include "core/shard/propagate.h"

namespace redco {
namespace {

// A KV cache has its own rows for each micro-batch. Any other state is there whole, and changes once.
bool is_once_in_step(const Graph& graph, const Node& node) {
  const StateInfo* state = graph.state_of(node);
  return state != nullptr ? state->kind != StateKind::cache : node.site.phase == Phase::update;
}

}  // namespace

bool has_dim(const Graph& graph, const Node& node, Symbol dim) {
  const auto holds = [&](ValueId operand) { return has_dim(shape_in(graph, node, operand), dim); };
  return std::ranges::any_of(node.inputs, holds) || std::ranges::any_of(node.outputs, holds);
}

bool is_free_source(const Graph& graph, const Node& node) {
  const StateInfo* state = graph.state_of(node);
  return node.inputs.empty() && (state == nullptr || state->kind == StateKind::constant);
}

int owner_of_weight(const Graph& graph, ValueId value) {
  const Node& maker = graph.producer(value);
  const Node& source = maker.rules.rearranges && maker.inputs.size() == 1 ? graph.producer(maker.inputs[0]) : maker;
  const StateInfo* state = graph.state_of(source);
  return state != nullptr && state->kind == StateKind::parameter ? source.site.block : -1;
}

const Shape& shape_in(const Graph& graph, const Node& node, ValueId operand) {
  return graph.shape(node.rules.renames ? node.outputs[0] : operand);
}

Layout input_layout(const Graph& graph, const Sharding& sharding, NodeId id, ValueId input) {
  const Shape& shape = shape_in(graph, graph.nodes[id], input);
  Layout layout{std::vector<AxisList>(shape.size())};
  for (const Split& split : sharding[id]) {
    const int dim = find_dim(shape, split.dim);
    if (dim < 0) continue;
    layout.splits[dim].push_back(split.axis);
    if (const Ramp& ramp = graph.nodes[id].rules.ramp; ramp.length > 0 && ramp.dim == split.dim) {
      layout.ramp_dim = dim;
      layout.ramp_length = ramp.length;
    }
  }
  return layout;
}

Layout output_layout(const Graph& graph, const Sharding& sharding, NodeId id, ValueId output) {
  Layout layout = input_layout(graph, sharding, id, output);
  for (const Split& split : sharding[id]) {
    if (has_dim(graph.shape(output), split.dim)) continue;
    layout.partial.add(split.axis);
    layout.reduction = graph.nodes[id].rules.reduction;
  }
  return layout;
}

Propagator::Propagator(const Graph& graph)
    : graph_(graph),
      users_(find_users(graph)),
      partners_(graph.nodes.size()),
      sharding_(graph.nodes.size()),
      taken_(graph.nodes.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!node.rules.mutated.has(index)) continue;
      const NodeId state = graph.values[node.inputs[index]].producer;
      partners_[id].push_back(state);
      partners_[state].push_back(id);
    }
  }
}

void Propagator::begin_tactic(int tactic, BlockRange blocks) {
  tactic_ = tactic;
  blocks_ = blocks;
}

bool Propagator::needs_whole(NodeId id, Symbol dim) const {
  const auto lists_it = [&](NodeId other) { return std::ranges::count(graph_.nodes[other].rules.whole, dim) != 0; };
  return lists_it(id) || std::ranges::any_of(partners_[id], lists_it);
}

bool Propagator::split(NodeId id, Symbol dim, Axis axis) {
  const Node& node = graph_.nodes[id];
  if (taken_[id].has(axis) || !in_range(id) || is_free_source(graph_, node)) return false;
  if (needs_whole(id, dim) || !has_dim(graph_, node, dim)) return false;
  const auto is_once = [&](NodeId other) { return is_once_in_step(graph_, graph_.nodes[other]); };
  if (kTimeAxes.has(axis) && (is_once(id) || std::ranges::any_of(partners_[id], is_once))) return false;
  taken_[id].add(axis);
  sharding_[id].push_back({dim, axis, tactic_});
  frontier_.emplace_back(id, sharding_[id].back());
  for (const NodeId partner : partners_[id]) split(partner, dim, axis);
  return true;
}

void Propagator::keep_whole(NodeId id, AxisSet axes) {
  if ((axes - taken_[id]).empty()) return;
  taken_[id] = taken_[id] | axes;
  for (const NodeId partner : partners_[id]) keep_whole(partner, axes);
}

void Propagator::spread() {
  for (; !frontier_.empty(); frontier_.pop_front()) {
    const Node& node = graph_.nodes[frontier_.front().first];
    const Split from = frontier_.front().second;
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId operand : *operands) {
        const int position = find_dim(shape_in(graph_, node, operand), from.dim);
        if (position < 0 || is_free_source(graph_, graph_.producer(operand))) continue;
        const auto reach = [&](NodeId next) {
          split(next, shape_in(graph_, graph_.nodes[next], operand)[position].name, from.axis);
        };
        reach(graph_.values[operand].producer);
        std::ranges::for_each(users_[operand], reach);
      }
    }
  }
}

}  // namespace redco
