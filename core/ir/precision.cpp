#include "core/ir/precision.h"

#include <algorithm>

#include "core/ir/ops/movement.h"

namespace redco {

namespace {

// A state that no update needs the precision of, and that is only ever read narrow.
std::vector<bool> find_narrow_states(const Graph& graph, bool has_masters) {
  std::vector<bool> is_narrow(graph.values.size());
  for (const Node& node : graph.nodes) {
    const StateInfo* state = graph.state_of(node);
    if (state != nullptr && !is_integer(graph.type(node.outputs[0]).dtype)) {
      is_narrow[node.outputs[0]] = state->is_frozen || state->kind == StateKind::cache;
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!node.rules.narrow_inputs.has(index) || node.rules.follows_inputs) is_narrow[node.inputs[index]] = false;
    }
  }
  for (const Node& node : graph.nodes) {
    if (!has_masters && graph.state_of(node) != nullptr && graph.state_of(node)->may_lack_master())
      is_narrow[node.outputs[0]] = true;
  }
  return is_narrow;
}

class MixedPrecision {
 public:
  MixedPrecision(const Graph& graph, bool has_masters)
      : graph_(graph),
        is_narrow_state_(find_narrow_states(graph, has_masters)),
        is_gradient_(find_parameter_gradients(graph)),
        mixed_(without_nodes(graph)),
        values_(graph.values.size()),
        converted_(graph.values.size()) {}

  Graph run() && {
    for (const Node& node : graph_.nodes) add_node(node);
    for (const Result& result : graph_.results) {
      mixed_.results.push_back({result.name, as(DType::f32, result.value).id});
    }
    return std::move(mixed_);
  }

 private:
  bool is_narrow(ValueId id) const { return values_[id].dtype() == DType::bf16; }

  // A value is converted once, for all who need it so.
  Value as(DType dtype, ValueId id) {
    if (values_[id].dtype() == dtype) return values_[id];
    if (!converted_[id]) converted_[id] = cast(values_[id], dtype);
    return converted_[id];
  }

  // Whether the node's T is bf16.
  bool works_narrow(const Node& node) const {
    if (!node.rules.follows_inputs) return true;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.rules.narrow_inputs.has(index) && is_narrow(node.inputs[index])) return true;
    }
    return false;
  }

  bool converts_to_narrow(const Node& node) const {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.rules.narrowed_by.has(index) && !is_narrow(node.inputs[index])) return false;
    }
    return !node.rules.narrowed_by.empty();
  }

  void add_node(const Node& node) {
    mixed_.site = node.site;
    const OpRules& rules = node.rules;
    const bool narrow = works_narrow(node);
    std::vector<Value> inputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = node.inputs[index];
      const DType wanted = narrow && rules.narrow_inputs.has(index) ? DType::bf16 : graph_.type(id).dtype;
      inputs.push_back(rules.any_inputs.has(index) ? values_[id] : as(wanted, id));
    }

    std::vector<TensorType> types;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      const bool narrows =
          (narrow && rules.narrow_outputs.has(index)) || converts_to_narrow(node) || is_narrow_state_[id];
      TensorType& type = types.emplace_back(graph_.type(id));
      if (narrows && type.dtype == DType::f32 && !(is_gradient_[id] && rules.may_stay_wide)) type.dtype = DType::bf16;
    }

    const std::vector<Value> outputs = mixed_.add_node(node.op, inputs, types);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      values_[id] = is_gradient_[id] ? cast(outputs[index], DType::f32) : outputs[index];
    }
  }

  const Graph& graph_;
  std::vector<bool> is_narrow_state_;
  std::vector<bool> is_gradient_;
  Graph mixed_;
  std::vector<Value> values_;
  std::vector<Value> converted_;  // to the float type that it does not have
};

}  // namespace

Graph to_mixed_precision(const Graph& graph, bool has_masters) { return MixedPrecision(graph, has_masters).run(); }

}  // namespace redco
