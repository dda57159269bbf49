// Carries a split through the graph, from node to node along the dimension that it cuts.
#pragma once

#include <deque>

#include "core/ir/graph.h"
#include "core/shard/layout.h"
#include "core/shard/strategy.h"

namespace redco {

// A node's work is cut along one of its dimensions, over one axis.
struct Split {
  Symbol dim;  // for a Rename, as its output calls it
  Axis axis = 0;
  int tactic = -1;  // into Strategy::tactics; none for a time axis
};

// For each node, outermost first. The layouts of its operands follow from these.
using Sharding = std::vector<std::vector<Split>>;

// Whether any of its operands has it.
bool has_dim(const Graph& graph, const Node& node, Symbol dim);

// Whether the node costs so little that it is made again in each layout that is asked of it.
bool is_free_source(const Graph& graph, const Node& node);

// The block of the parameter that the value is, or is a cast of; otherwise -1.
int owner_of_weight(const Graph& graph, ValueId value);

// The shape by which a node's splits refer to one of its operands.
const Shape& shape_in(const Graph& graph, const Node& node, ValueId operand);

Layout input_layout(const Graph& graph, const Sharding& sharding, NodeId id, ValueId input);
Layout output_layout(const Graph& graph, const Sharding& sharding, NodeId id, ValueId output);

class Propagator {
 public:
  explicit Propagator(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const Sharding& sharding() const { return sharding_; }
  const std::vector<NodeId>& users(ValueId value) const { return users_[value]; }

  // What follows is credited to `tactic`, and stays within `blocks`.
  void begin_tactic(int tactic, BlockRange blocks);
  bool in_range(NodeId id) const { return blocks_.has(graph_.nodes[id].site.block); }

  // For a state, also if the node that updates it does.
  bool needs_whole(NodeId id, Symbol dim) const;
  // False if the node lacks the dimension, needs it whole, or already has a use for the axis.
  bool split(NodeId id, Symbol dim, Axis axis);
  void keep_whole(NodeId id, AxisSet axes);
  AxisSet taken_axes(NodeId id) const { return taken_[id]; }

  // Carries the splits made since the last call as far as they go, nearest first.
  void spread();

 private:
  const Graph& graph_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<std::vector<NodeId>> partners_;  // a state and the node that updates it in place must agree
  Sharding sharding_;
  std::vector<AxisSet> taken_;
  std::deque<std::pair<NodeId, Split>> frontier_;
  int tactic_ = -1;
  BlockRange blocks_;
};

}  // namespace redco
