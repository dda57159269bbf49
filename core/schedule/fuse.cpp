#include "core/schedule/fuse.h"

namespace redco {

void fuse(ShardedGraph& sharded) {
  Graph& graph = sharded.graph;
  const std::vector<std::vector<NodeId>> users = sharded.find_users();
  std::vector<bool> is_absorbed(graph.nodes.size());
  for (const NodeId id : sharded.order) {
    Node& sum = graph.nodes[id];
    if (!std::holds_alternative<Add>(sum.op) || sum.inputs.size() != 2) continue;
    const ValueId product = sum.inputs[0];
    const ValueId bias = sum.inputs[1];
    const NodeId contract_id = graph.values[product].producer;
    const Node& contract = graph.nodes[contract_id];
    if (!std::holds_alternative<Contract>(contract.op) || contract.inputs.size() != 2) continue;
    const Shape columns = without(graph.shape(contract.inputs[1]), graph.shape(contract.inputs[0]));
    if (graph.shape(bias) != columns || graph.shape(bias) == graph.shape(product) || users[product].size() != 1 ||
        sharded.placements[contract_id] != sharded.placements[id]) {
      continue;
    }
    sum.op = contract.op;
    sum.rules = contract.rules;
    sum.inputs = {contract.inputs[0], contract.inputs[1], bias};
    is_absorbed[contract_id] = true;
  }
  std::erase_if(sharded.order, [&](NodeId id) { return is_absorbed[id]; });
}

}  // namespace redco
