#include "core/shard/tactics.h"

#include <fnmatch.h>

#include <functional>
#include <map>
#include <optional>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/ir/ops/sources.h"
#include "core/shard/inner_dims.h"

namespace redco {
namespace {

std::vector<NodeId> nodes_in_range(const Propagator& propagator) {
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < std::ssize(propagator.graph().nodes); ++id) {
    if (propagator.in_range(id)) ids.push_back(id);
  }
  return ids;
}

std::vector<NodeId> parameters_in_range(const Propagator& propagator) {
  std::vector<NodeId> ids = nodes_in_range(propagator);
  std::erase_if(ids, [&](NodeId id) {
    const StateInfo* state = propagator.graph().state_of(propagator.graph().nodes[id]);
    return state == nullptr || state->kind != StateKind::parameter;
  });
  return ids;
}

void split_everywhere(Propagator& propagator, Symbol dim, const AxisList& axes) {
  for (const NodeId id : nodes_in_range(propagator)) {
    for (const Axis axis : axes) propagator.split(id, dim, axis);
  }
  propagator.spread();
}

void shrink_to_first_piece(Shape& dims, const Mesh& mesh, const std::vector<Split>& splits) {
  for (const Split& split : splits) {
    if (const int dim = find_dim(dims, split.dim); dim >= 0)
      dims[dim].size = range_at(mesh, dims[dim].size, {split.axis}, {}).size;
  }
}

// Gives each axis to the dimension that it cuts most evenly. Of near equals the outermost wins, since its pieces are
// contiguous in memory.
void split_evenly(Propagator& propagator, const Mesh& mesh, NodeId id, Shape dims, const AxisList& axes) {
  constexpr double kNearlyEqual = 1.02;
  std::erase_if(dims, [&](const Dim& dim) { return propagator.needs_whole(id, dim.name); });
  if (dims.empty()) return;
  const auto largest_piece = [&](const Dim& dim, Axis axis) {
    return piece_of({0, dim.size}, mesh.axes[axis].size, 0).size;
  };
  shrink_to_first_piece(dims, mesh, propagator.sharding()[id]);
  for (const Axis axis : axes) {
    const auto share = [&](const Dim& dim) {
      return static_cast<double>(largest_piece(dim, axis)) / static_cast<double>(dim.size);
    };
    const double least = share(std::ranges::min(dims, {}, share));
    Dim& chosen = *std::ranges::find_if(dims, [&](const Dim& dim) { return share(dim) <= least * kNearlyEqual; });
    if (propagator.split(id, chosen.name, axis)) chosen.size = largest_piece(chosen, axis);
  }
}

// A tied weight belongs to its first block, where another tactic may have split it over these same axes.
void follow_tied_weights(Propagator& propagator, const Strategy& strategy, const AxisList& axes) {
  const Graph& graph = propagator.graph();
  for (const NodeId id : nodes_in_range(propagator)) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId source = graph.values[input].producer;
      if (propagator.in_range(source) || owner_of_weight(graph, input) < 0) continue;
      for (const Split& split : propagator.sharding()[source]) {
        const bool is_tensor = split.tactic >= 0 && strategy.tactics[split.tactic].kind == TacticKind::tensor;
        if (is_tensor && axes.set().has(split.axis)) propagator.split(id, split.dim, split.axis);
      }
    }
  }
  propagator.spread();
}

// A dimension is split only while all the weights that have it are free, since only then does one reduction close it.
// So the largest weights decide: the queries' for the keys', and a frozen matrix for its adapter.
void apply_tensor(Propagator& propagator, const Strategy& strategy, const AxisList& axes, const InnerDims& inner) {
  follow_tied_weights(propagator, strategy, axes);
  const Graph& graph = propagator.graph();
  const auto weight_of = [&](NodeId id) { return graph.nodes[id].outputs[0]; };
  std::vector<NodeId> weights = parameters_in_range(propagator);
  std::ranges::stable_sort(weights, std::greater{},
                           [&](NodeId id) { return element_count(graph.shape(weight_of(id))); });
  std::map<int, std::vector<NodeId>> holders;
  for (const NodeId id : weights) {
    for (size_t dim = 0; dim < graph.shape(weight_of(id)).size(); ++dim)
      holders[inner.id_of(weight_of(id), dim)].push_back(id);
  }
  const auto is_taken = [&](NodeId id) { return (axes.set() - propagator.taken_axes(id)).empty(); };
  const auto is_split = [&](NodeId id) { return is_taken(id) && !propagator.sharding()[id].empty(); };
  for (const NodeId id : weights) {
    const Shape& shape = graph.shape(weight_of(id));
    Shape dims;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const int inner_id = inner.id_of(weight_of(id), dim);
      if (inner_id >= 0 && std::ranges::none_of(holders[inner_id], is_split)) dims.push_back(shape[dim]);
    }
    if (dims.empty()) continue;
    split_evenly(propagator, strategy.mesh, id, dims, axes);
    propagator.spread();
  }
}

// The norms lie between the tensor-parallel regions, whose own use of the axes stops the spread.
void apply_sequence(Propagator& propagator, const AxisList& axes) {
  for (const NodeId id : nodes_in_range(propagator)) {
    if (!propagator.graph().nodes[id].rules.is_norm) continue;
    for (const Axis axis : axes) propagator.split(id, kSequenceDim, axis);
  }
  propagator.spread();
}

// The inner axes go first, since an exchange of heads wants the fastest links.
void split_heads_where_they_divide(Propagator& propagator, const Mesh& mesh, NodeId id, Shape heads,
                                   const AxisList& axes) {
  shrink_to_first_piece(heads, mesh, propagator.sharding()[id]);
  std::map<Axis, Symbol> chosen;
  for (size_t position = axes.size(); position-- > 0;) {
    const int ways = mesh.axes[axes[position]].size;
    const auto dim = std::ranges::find_if(heads, [&](const Dim& each) { return each.size % ways == 0; });
    if (dim == heads.end() || propagator.taken_axes(id).has(axes[position])) continue;
    chosen.emplace(axes[position], dim->name);
    dim->size /= ways;
  }
  for (const auto& [axis, dim] : chosen) propagator.split(id, dim, axis);
}

// An op that mixes positions splits its heads as far as they go, and its queries beyond that.
void apply_context(Propagator& propagator, const Mesh& mesh, const AxisList& axes) {
  for (const NodeId id : nodes_in_range(propagator)) {
    const Node& node = propagator.graph().nodes[id];
    const bool needs_sequence = std::ranges::count(node.rules.whole, Symbol(kSequenceDim)) > 0;
    if (!needs_sequence && node.rules.heads.empty()) continue;
    Shape heads = propagator.graph().shape(node.inputs.at(0));
    std::erase_if(heads, [&](const Dim& dim) {
      return dim.name == kBatchDim || std::ranges::count(node.rules.whole, dim.name) != 0 ||
             (!needs_sequence && std::ranges::count(node.rules.heads, dim.name) == 0);
    });
    (needs_sequence ? split_evenly : split_heads_where_they_divide)(propagator, mesh, id, heads, axes);
  }
  split_everywhere(propagator, kSequenceDim, axes);
}

// Every stage of ZeRO keeps a parameter's master copy in pieces. They differ in when lowering gathers and scatters it.
// A frozen parameter has only itself to split.
void apply_zero(Propagator& propagator, const Strategy& strategy, const AxisList& given, int stage) {
  const Mesh& mesh = strategy.mesh;
  // With the host's axes outside, a gradient has shrunk before it reaches the network.
  AxisList axes = given.without(given.set() - strategy.host_axes);
  for (const Axis axis : given.without(strategy.host_axes)) axes.push_back(axis);
  for (const NodeId id : parameters_in_range(propagator)) {
    const Node& node = propagator.graph().nodes[id];
    if (stage < 3 && propagator.graph().state_of(node)->is_frozen) continue;
    split_evenly(propagator, mesh, id, propagator.graph().shape(node.outputs[0]), axes);
  }
  propagator.spread();
}

struct NamedValue {
  std::string name;
  ValueId value = 0;
  std::vector<NodeId> nodes;  // a parameter's own, or those that read an input
};

std::vector<NamedValue> find_named_values(const Propagator& propagator, const Tactic& tactic) {
  const Graph& graph = propagator.graph();
  std::vector<NamedValue> all;
  for (const NodeId id : parameters_in_range(propagator)) {
    all.push_back({graph.state_of(graph.nodes[id])->name, graph.nodes[id].outputs[0], {id}});
  }
  for (const Node& node : graph.nodes) {
    const auto* input = node.op.get_if<Input>();
    if (input == nullptr) continue;
    NamedValue named{std::string(input->name.text()), node.outputs[0], propagator.users(node.outputs[0])};
    std::erase_if(named.nodes, [&](NodeId id) { return !propagator.in_range(id); });
    if (!named.nodes.empty()) all.push_back(std::move(named));
  }

  std::vector<NamedValue> matches;
  std::vector<std::string> names;
  for (const NamedValue& named : all) {
    names.push_back(named.name);
    // A tensor of the files matches all the parameters that it holds, such as c_attn.weight:q.
    for (const std::string& name : {named.name, without_part(named.name)}) {
      if (fnmatch(tactic.values.c_str(), name.c_str(), 0) != 0) continue;
      matches.push_back(named);
      break;
    }
  }
  if (!matches.empty()) return matches;
  const std::optional<std::string> near = nearest_word(tactic.values, names);
  fail_input("{}'{}' matches no parameter or input{}; {}", tactic.where, tactic.values,
             tactic.blocks == BlockRange{} ? "" : " in these blocks",
             near ? "did you mean '" + *near + "'?" : "`redco plan --explain` lists them, and * stands for any text.");
}

void apply_split(Propagator& propagator, const Mesh& mesh, const Tactic& tactic) {
  const Symbol dim(tactic.dim);
  for (const NamedValue& named : find_named_values(propagator, tactic)) {
    const Shape& shape = propagator.graph().shape(named.value);
    if (!has_dim(shape, dim)) {
      fail_input("{}{} has no dimension '{}' to split. It is [{}].", tactic.where, named.name, tactic.dim,
                 to_string(shape));
    }
    for (const Axis axis : tactic.axes) {
      bool was_split = false;
      for (const NodeId id : named.nodes) {
        propagator.split(id, dim, axis);
        was_split = was_split || std::ranges::any_of(propagator.sharding()[id], [&](const Split& split) {
                      return split.dim == dim && split.axis == axis;
                    });
      }
      if (was_split) continue;
      const bool is_taken = propagator.taken_axes(named.nodes[0]).has(axis);
      fail_input("{}'{}' of {} cannot be split over {}: {}", tactic.where, tactic.dim, named.name,
                 to_string(mesh, tactic.axes),
                 is_taken ? "an earlier tactic has used that axis for it. Put this one first, or use another axis."
                          : "the ops that read it need that dimension whole.");
    }
  }
  propagator.spread();
}

void apply_whole(Propagator& propagator, const Mesh& mesh, const Tactic& tactic) {
  for (const NamedValue& named : find_named_values(propagator, tactic)) {
    for (const NodeId id : named.nodes) {
      for (const Split& split : propagator.sharding()[id]) {
        if (!tactic.axes.set().has(split.axis)) continue;
        fail_input("{}{} cannot be kept whole: an earlier tactic has split its '{}' over {}. Put this one first.",
                   tactic.where, named.name, split.dim.text(), to_string(mesh, {split.axis}));
      }
      propagator.keep_whole(id, tactic.axes.set());
    }
  }
}

// A chunk must be the same tokens for every op in the loop, which it is if the devices split them all alike.
void chunk_tokens(Propagator& propagator, int block, const std::function<bool(const Node&)>& is_in_loop) {
  const Graph& graph = propagator.graph();
  propagator.begin_tactic(-1, {block, block + 1});
  std::optional<AxisList> common;
  for (const NodeId id : nodes_in_range(propagator)) {
    // The loop over chunks lies within the loop over micro-batches.
    if (std::ranges::count(propagator.sharding()[id], kMicroBatchAxis, &Split::axis) == 0 ||
        !is_in_loop(graph.nodes[id])) {
      propagator.keep_whole(id, {kChunkAxis});
      continue;
    }
    for (const ValueId input : graph.nodes[id].inputs) {
      const int dim = find_dim(graph.shape(input), kSequenceDim);
      if (dim < 0) continue;
      const AxisList axes = input_layout(graph, propagator.sharding(), id, input).splits[dim];
      if (common && *common != axes) return;
      common = axes;
    }
  }
  split_everywhere(propagator, kSequenceDim, {kChunkAxis});
}

}  // namespace

Sharding apply_tactics(const Graph& graph, const Strategy& strategy) {
  const Mesh& mesh = strategy.mesh;
  const InnerDims inner(graph);
  Propagator propagator(graph);
  split_everywhere(propagator, kBatchDim, {kMicroBatchAxis});
  if (mesh.lanes() > 1) split_everywhere(propagator, kBatchDim, {kLaneAxis});

  for (int index = 0; index < std::ssize(strategy.tactics); ++index) {
    const Tactic& tactic = strategy.tactics[index];
    if (tactic.blocks.begin == tactic.blocks.end) continue;
    propagator.begin_tactic(index, tactic.blocks);
    switch (tactic.kind) {
      case TacticKind::data: split_everywhere(propagator, kBatchDim, tactic.axes); break;
      case TacticKind::expert: split_everywhere(propagator, kExpertDim, tactic.axes); break;
      case TacticKind::tensor: apply_tensor(propagator, strategy, tactic.axes, inner); break;
      case TacticKind::sequence: apply_sequence(propagator, tactic.axes); break;
      case TacticKind::context: apply_context(propagator, mesh, tactic.axes); break;
      case TacticKind::zero: apply_zero(propagator, strategy, tactic.axes, tactic.zero); break;
      case TacticKind::split: apply_split(propagator, mesh, tactic); break;
      case TacticKind::whole: apply_whole(propagator, mesh, tactic); break;
      case TacticKind::recompute:  // it changes the graph, and has been applied already
      case TacticKind::offload:    // it changes only the program
      case TacticKind::automatic: break;
    }
  }

  const auto is_feed_forward = [&, wide = Symbol(kFeedForwardDim)](const Node& node) {
    return has_dim(graph, node, wide);
  };
  for (int block = 0; block < std::ssize(graph.blocks) && mesh.axes[kChunkAxis].size > 1; ++block) {
    if (graph.blocks[block].kind == Block::Kind::loss)
      chunk_tokens(propagator, block, [](const Node&) { return true; });
    if (recompute_of(graph, strategy, block) == Recompute::chunked) chunk_tokens(propagator, block, is_feed_forward);
  }
  return propagator.sharding();
}

}  // namespace redco
