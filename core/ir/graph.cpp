#include "core/ir/graph.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/base/error.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/ir/print.h"

namespace redco {

TensorType Value::type() const { return graph->type(id); }
Shape Value::shape() const { return graph->shape(id); }
DType Value::dtype() const { return graph->type(id).dtype; }

std::vector<Value> Graph::add_node(Op op, const std::vector<Value>& inputs, const std::vector<TensorType>& outputs) {
  Node node{.op = std::move(op), .site = site};
  for (const Value input : inputs) {
    if (input) node.inputs.push_back(input.id);
  }
  std::vector<Value> handles;
  for (const TensorType& type : outputs) {
    handles.push_back(value(static_cast<ValueId>(values.size())));
    node.outputs.push_back(handles.back().id);
    values.push_back({type, static_cast<NodeId>(nodes.size())});
  }
  const Signature shapes = signature(node);
  if (!node.op.fits(shapes)) fail_internal("the shapes do not fit the op, in: {}", describe_with_operands(*this, node));
  node.rules = node.op.rules(shapes);
  nodes.push_back(std::move(node));
  return handles;
}

Value Graph::add(Op op, const std::vector<Value>& inputs, TensorType output) {
  return add_node(std::move(op), inputs, {std::move(output)})[0];
}

std::vector<Value> Graph::add_like(const Graph& from, const Node& node, const std::vector<Value>& inputs) {
  std::vector<TensorType> types;
  for (const ValueId output : node.outputs) types.push_back(from.type(output));
  return add_node(node.op, inputs, types);
}

void Graph::begin_block(std::string name, Block::Kind kind) {
  site.block = static_cast<int>(blocks.size());
  blocks.push_back({std::move(name), kind});
}

Signature Graph::signature(const Node& node) const {
  Signature signature;
  const auto list = [&](const std::vector<ValueId>& ids, std::vector<Shape>& shapes, Operands& integers) {
    shapes.reserve(ids.size());
    for (const ValueId id : ids) {
      if (is_integer(type(id).dtype)) integers.add(static_cast<int>(shapes.size()));
      shapes.push_back(shape(id));
    }
  };
  list(node.inputs, signature.inputs, signature.integer_inputs);
  list(node.outputs, signature.outputs, signature.integer_outputs);
  return signature;
}

const StateInfo* Graph::state_of(const Node& node) const {
  const auto* state = node.op.get_if<State>();
  return state == nullptr ? nullptr : &states[state->index];
}

Graph without_nodes(const Graph& graph) { return {.states = graph.states, .blocks = graph.blocks}; }

std::vector<std::vector<NodeId>> find_users(const Graph& graph) {
  std::vector<std::vector<NodeId>> users(graph.values.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) users[input].push_back(id);
  }
  return users;
}

Graph remove_dead_nodes(const Graph& graph, bool keeps_states) {
  std::vector<bool> live(graph.nodes.size());
  for (const Result& result : graph.results) live[graph.values[result.value].producer] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    const bool has_effect = !node.rules.mutated.empty() || node.op.is<Output>();
    if (has_effect || (keeps_states && graph.state_of(node) != nullptr)) live[id] = true;
    if (!live[id]) continue;
    for (const ValueId input : node.inputs) live[graph.values[input].producer] = true;
  }

  Graph kept = without_nodes(graph);
  std::vector<ValueId> renumbered(graph.values.size());
  std::vector<size_t> order(graph.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t id) { return graph.nodes[id].site.phase; });
  for (const size_t id : order) {
    if (!live[id]) continue;
    Node node = graph.nodes[id];
    for (ValueId& input : node.inputs) input = renumbered[input];
    for (ValueId& output : node.outputs) {
      kept.values.push_back({graph.type(output), static_cast<NodeId>(kept.nodes.size())});
      output = renumbered[output] = static_cast<ValueId>(kept.values.size()) - 1;
    }
    kept.nodes.push_back(std::move(node));
  }
  for (const Result& result : graph.results) kept.results.push_back({result.name, renumbered[result.value]});
  return kept;
}

// A parameter's gradient is what the update reads of the backward pass.
std::vector<bool> find_parameter_gradients(const Graph& graph) {
  std::vector<bool> is_from_backward(graph.values.size());
  std::vector<bool> is_gradient(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.op.is<Reshard>()) {
      is_from_backward[node.outputs[0]] = is_from_backward[node.inputs[0]];
    } else if (node.site.phase == Phase::backward) {
      for (const ValueId output : node.outputs) is_from_backward[output] = true;
    } else if (node.site.phase == Phase::update) {
      for (const ValueId input : node.inputs) is_gradient[input] = is_from_backward[input];
    }
  }
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (!node.rules.rearranges || !is_gradient[node.outputs[0]]) continue;
    for (const ValueId input : node.inputs) is_gradient[input] = true;
  }
  return is_gradient;
}

std::vector<const Node*> parameter_nodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  std::set<const StateInfo*> seen;
  for (const Node& node : graph.nodes) {
    const StateInfo* state = graph.state_of(node);
    if (state != nullptr && state->kind == StateKind::parameter && seen.insert(state).second) nodes.push_back(&node);
  }
  return nodes;
}

int64_t parameter_count(const Graph& graph) {
  int64_t count = 0;
  for (const Node* node : parameter_nodes(graph)) {
    const StateInfo& state = *graph.state_of(*node);
    if (!state.is_buffer && state.role.empty())
      count += element_count(state.nf4 ? state.nf4->shape : graph.shape(node->outputs[0]));
  }
  return count;
}

}  // namespace redco
