#include "core/shard/inner_dims.h"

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

  // Union-find, with one more slot that stands for every dimension that is ruled out.
  const int ruled_out = slots;
  std::vector<int> parents(slots + 1);
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](int slot) {
    while (parents[slot] != slot) slot = parents[slot] = parents[parents[slot]];
    return slot;
  };

  const Symbol expert(kExpertDim);  // it has a tactic of its own
  for (const Node& node : graph.nodes) {
    std::vector<std::pair<Symbol, int>> seen{{expert, ruled_out}};
    for (const Symbol dim : node.rules.whole) seen.emplace_back(dim, ruled_out);
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId operand : *operands) {
        int slot = first_slots_[operand];
        for (const Dim& dim : shape_in(graph, node, operand)) {
          if (node.op.is<Input>()) seen.emplace_back(dim.name, ruled_out);
          const auto same = std::ranges::find(seen, dim.name, &std::pair<Symbol, int>::first);
          if (same == seen.end()) {
            seen.emplace_back(dim.name, slot);
          } else {
            const int root = root_of(same->second);
            parents[root_of(slot)] = root;
          }
          ++slot;
        }
      }
    }
  }
  for (int slot = 0; slot < slots; ++slot) ids_.push_back(root_of(slot) == root_of(ruled_out) ? -1 : root_of(slot));
}

}  // namespace redco
