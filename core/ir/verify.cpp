#include "core/ir/verify.h"

#include "core/base/error.h"
#include "core/ir/print.h"

namespace redco {
namespace {

// Empty if there is none.
std::string_view find_fault(const Graph& graph, NodeId id) {
  const Node& node = graph.nodes[id];
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId input = node.inputs[index];
    if (graph.values[input].producer >= id) return "an input is used before it is made";
    if (node.rules.mutated.has(index) && graph.state_of(graph.producer(input)) == nullptr) {
      return "a value that is not a state is updated";
    }
  }
  Shape seen;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId operand : *operands) {
      const Shape& shape = graph.shape(operand);
      for (int position = 0; position < std::ssize(shape); ++position) {
        const Dim& dim = shape[position];
        if (find_dim(shape, dim.name) != position) return "a name stands twice in one tensor";
        const int earlier = find_dim(seen, dim.name);
        if (earlier < 0) seen.push_back(dim);
        if (earlier >= 0 && seen[earlier].size != dim.size) return "a name has two sizes";
      }
    }
  }
  return {};
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const std::string_view fault = find_fault(graph, id);
    if (fault.empty()) continue;
    fail_internal("{}, in: {}", fault,
                  to_string(graph, graph.nodes[id], [&](ValueId value) { return to_string(graph.type(value)); }));
  }
}

}  // namespace redco
