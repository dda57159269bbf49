// Finds, from structure alone, the dimensions that tensor parallelism can split.
#pragma once

#include "core/ir/graph.h"

namespace redco {

// An inner dimension is opened by one weight and closed by a later one, and no op on the way needs it whole: `ffn`,
// `kv`, `group`, `vocab`. Splitting it costs one reduction.
class InnerDims {
 public:
  explicit InnerDims(const Graph& graph);

  // A number that all tensors along one inner dimension share, or -1 for any other dimension.
  int id_of(ValueId value, size_t dim) const {
    return obstacle_to(value, dim) < 0 ? ids_[first_slots_[value] + dim] : -1;
  }

  // The first node that rules the dimension out, or -1.
  NodeId obstacle_to(ValueId value, size_t dim) const { return obstacles_[ids_[first_slots_[value] + dim]]; }

 private:
  std::vector<int> first_slots_;  // each dimension of each value has a slot
  std::vector<int> ids_;
  std::vector<NodeId> obstacles_;  // by id
};

}  // namespace redco
