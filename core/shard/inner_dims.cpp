#include "core/shard/inner_dims.h"

#include <algorithm>
#include <numeric>

#include "core/ir/ops/sources.h"
#include "core/shard/propagate.h"

namespace redco {

InnerDims::InnerDims(const Graph& graph) {
  int slots = 0;
  for (const ValueInfo& value : graph.values) {
    first_slots_.push_back(slots);
    slots += static_cast<int>(value.type.shape.size());
  }

  std::vector<int> parents(slots);  // of a union-find
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](int slot) {
    while (parents[slot] != slot) slot = parents[slot] = parents[parents[slot]];
    return slot;
  };

  const Symbol expert(kExpertDim);  // it has a tactic of its own
  std::vector<std::pair<int, NodeId>> ruled_out;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    std::vector<std::pair<Symbol, int>> seen;
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId operand : *operands) {
        int slot = first_slots_[operand];
        for (const Dim& dim : shape_in(graph, node, operand)) {
          const auto same = std::ranges::find(seen, dim.name, &std::pair<Symbol, int>::first);
          if (same == seen.end()) {
            seen.emplace_back(dim.name, slot);
            if (dim.name == expert || node.op.is<Input>() || std::ranges::count(node.rules.whole, dim.name) > 0)
              ruled_out.emplace_back(slot, id);
          } else {
            const int root = root_of(same->second);
            parents[root_of(slot)] = root;
          }
          ++slot;
        }
      }
    }
  }
  for (int slot = 0; slot < slots; ++slot) ids_.push_back(root_of(slot));
  obstacles_.assign(slots, -1);
  for (const auto& [slot, id] : ruled_out) {
    if (obstacles_[ids_[slot]] < 0) obstacles_[ids_[slot]] = id;
  }
}

}  // namespace redco
