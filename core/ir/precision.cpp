#include "core/ir/precision.h"

#include <algorithm>

namespace redco {

Graph to_mixed_precision(const Graph& graph) {
  const std::vector<bool> is_gradient = find_parameter_gradients(graph);
  Graph mixed = without_nodes(graph);
  std::vector<Value> values(graph.values.size());
  std::vector<Value> narrowed(graph.values.size());
  const auto is_narrow = [&](ValueId id) { return values[id].dtype() == DType::bf16; };

  for (const Node& node : graph.nodes) {
    mixed.site = node.site;
    const bool follows_narrow = node.rules.follows_inputs && std::ranges::any_of(node.inputs, is_narrow);

    std::vector<Value> inputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const ValueId id = node.inputs[index];
      const bool narrow = follows_narrow || node.rules.narrow_inputs.has(index);
      if (narrow && !narrowed[id]) narrowed[id] = cast(values[id], DType::bf16);
      inputs.push_back(narrow ? narrowed[id] : values[id]);
    }

    std::vector<TensorType> types;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      const bool stays_wide = is_gradient[id] && node.rules.may_stay_wide;
      types.push_back(graph.type(id));
      if ((follows_narrow || node.rules.narrow_outputs.has(index)) && !stays_wide) types.back().dtype = DType::bf16;
    }

    const std::vector<Value> outputs = mixed.add_node(node.op, inputs, types);
    for (size_t index = 0; index < outputs.size(); ++index) {
      const ValueId id = node.outputs[index];
      values[id] = is_gradient[id] ? cast(outputs[index], DType::f32) : outputs[index];
    }
  }
  for (const Result& result : graph.results) {
    mixed.results.push_back({result.name, cast(values[result.value], DType::f32).id});
  }
  return mixed;
}

}  // namespace redco
