#include "core/shard/sharded_graph.h"

#include <fmt/format.h>

#include "core/ir/ops/movement.h"
#include "core/ir/print.h"

namespace redco {

AxisSet ShardedGraph::loops_of(ValueId value) const {
  const NodeId id = graph.values[value].producer;
  const std::optional<Reshard::Kind> kind = reshard_kind(graph.nodes[id]);
  const bool ends_loop = kind == Reshard::Kind::accumulate || kind == Reshard::Kind::assemble;
  return ends_loop ? placements[id].loops - axes_of(graph.nodes[id]) : placements[id].loops;
}

std::vector<bool> ShardedGraph::find_feeders(AxisSet loops) const {
  std::vector<bool> feeds(graph.nodes.size());
  for (const NodeId id : backwards()) {
    if (!feeds[id] && (placements[id].loops & loops).empty()) continue;
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = graph.values[input].producer;
      if (placements[producer].sweep == placements[id].sweep) feeds[producer] = true;
    }
  }
  return feeds;
}

AxisSet ShardedGraph::axes_of(const Node& reshard) const {
  const Layout& from = layouts[reshard.inputs[0]];
  const Layout& to = layouts[reshard.outputs[0]];
  return (from.partial - to.partial) | axes_leaving(from, to);
}

std::vector<std::vector<NodeId>> ShardedGraph::find_users() const {
  std::vector<std::vector<NodeId>> users(graph.values.size());
  for (const NodeId id : order) {
    for (const ValueId input : graph.nodes[id].inputs) users[input].push_back(id);
  }
  return users;
}

std::optional<Reshard::Kind> reshard_kind(const Node& node) {
  const auto* reshard = node.op.get_if<Reshard>();
  return reshard == nullptr ? std::nullopt : std::optional(reshard->kind);
}

bool follows_producer(const Node& node) {
  const auto* reshard = node.op.get_if<Reshard>();
  return reshard != nullptr && reshard->follows;
}

bool communicates(const Node& node) {
  using enum Reshard::Kind;
  const std::optional<Reshard::Kind> kind = reshard_kind(node);
  return kind == all_reduce || kind == reduce_scatter || kind == all_gather || kind == exchange;
}

Site running_site(const Graph& graph, Site site) {
  if (site.phase == Phase::backward && graph.blocks[site.block].kind == Block::Kind::loss) site.phase = Phase::forward;
  return site;
}

std::string to_string(const ShardedGraph& sharded) {
  const Graph& graph = sharded.graph;
  const auto print_type = [&](ValueId id) {
    return fmt::format("{}[{}]", name_of(graph.type(id).dtype),
                       to_string(sharded.mesh, graph.shape(id), sharded.layouts[id]));
  };
  std::string text;
  std::string heading;
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    std::string next = to_string(graph, node.site);
    if (sharded.mesh.stages > 1) next += fmt::format(", stage {}", sharded.placements[id].stage);
    if (sharded.placements[id].sweep > 0) next += fmt::format(", sweep {}", sharded.placements[id].sweep + 1);
    if (sharded.placements[id].chunk_sweep > 0)
      next += fmt::format(", chunk sweep {}", sharded.placements[id].chunk_sweep + 1);
    if (next != heading) text += next + ":\n";
    heading = std::move(next);
    text += "  " + to_string(graph, node, print_type) + "\n";
  }
  for (const Result& result : graph.results) text += fmt::format("{} = %{}\n", result.name.text(), result.value);
  return text;
}

}  // namespace redco
