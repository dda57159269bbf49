#include "core/shard/reshard.h"

namespace redco {

using Kind = Reshard::Kind;

ShardedBuilder::ShardedBuilder(const Graph& source, const Mesh& mesh) : sharded_{without_nodes(source), mesh} {}

std::vector<ValueId> ShardedBuilder::add(Node node, const std::vector<TensorType>& types,
                                         const std::vector<Layout>& layouts, Placement placement) {
  Graph& graph = sharded_.graph;
  const auto id = static_cast<NodeId>(graph.nodes.size());
  node.outputs.clear();
  for (size_t index = 0; index < types.size(); ++index) {
    node.outputs.push_back(static_cast<ValueId>(graph.values.size()));
    graph.values.push_back({types[index], id});
    sharded_.layouts.push_back(layouts[index]);
    derived_.emplace_back();
  }
  const std::optional<Kind> kind = reshard_kind(node);
  const bool follows = kind && (completes_producer(*kind) || kind == Kind::send);
  (follows ? followers_[graph.values[node.inputs[0]].producer] : leaders_).push_back(id);
  followers_.emplace_back();
  sharded_.placements.push_back(placement);
  graph.nodes.push_back(std::move(node));
  return graph.nodes.back().outputs;
}

// Whatever shrinks the value comes before it travels, and whatever grows it comes after.
ValueId ShardedBuilder::reshard(ValueId value, const Demand& demand) {
  value = scatter(leave_loops(value, demand), demand);
  if (const Layout& layout = sharded_.layouts[value]; !layout.partial.empty()) {
    value = complete(value, Kind::all_reduce, layout.reduced(layout.partial));
  }
  if (sharded_.stage_of(value) != demand.placement.stage) {
    value = step(value, Kind::send, Layout(sharded_.layouts[value]), sharded_.graph.producer(value).site,
                 {demand.placement.stage, sharded_.loops_of(value)}, /*per_site=*/false);
  }
  value = move_pieces(value, demand);
  if (sharded_.layouts[value] == demand.layout) return value;
  const AxisSet loops = sharded_.loops_of(value) | (demand.layout.split_axes() & kTimeAxes);
  return step(value, Kind::slice, demand.layout, demand.site, {demand.placement.stage, loops}, /*per_site=*/false);
}

ValueId ShardedBuilder::leave_loops(ValueId value, const Demand& demand) {
  value = leave_loop(value, kLossChunkAxis, demand);
  if (demand.scatters_each_turn) value = scatter(value, demand);
  return leave_loop(value, kMicroBatchAxis, demand);
}

ValueId ShardedBuilder::leave_loop(ValueId value, Axis axis, const Demand& demand) {
  const Layout& layout = sharded_.layouts[value];
  if (layout.partial.has(axis)) return complete(value, Kind::accumulate, layout.reduced({axis}));
  if (!layout.split_axes().has(axis) || demand.layout.split_axes().has(axis)) return value;
  return complete(value, Kind::assemble, layout.without_splits({axis}));
}

// A partial axis that the demand splits next is reduced and split at once.
ValueId ShardedBuilder::scatter(ValueId value, const Demand& demand) {
  Layout layout = sharded_.layouts[value];
  AxisSet scattered;
  for (size_t dim = 0; dim < layout.splits.size(); ++dim) {
    AxisList& held = layout.splits[dim];
    const AxisList& wanted = demand.layout.splits[dim];
    if (held.common_prefix(wanted) != held.size()) continue;
    while (held.size() < wanted.size() && layout.partial.has(wanted[held.size()])) {
      scattered.add(wanted[held.size()]);
      held.push_back(wanted[held.size()]);
    }
  }
  return scattered.empty() ? value : complete(value, Kind::reduce_scatter, layout.reduced(scattered));
}

ValueId ShardedBuilder::move_pieces(ValueId value, const Demand& demand) {
  const Layout& from = sharded_.layouts[value];
  const Layout to = demand.layout.without_splits(kTimeAxes - from.split_axes());
  const AxisSet leaving = axes_leaving(from, to);
  if (leaving.empty()) return value;

  Placement placement{demand.placement.stage, sharded_.loops_of(value)};
  if (!axes_leaving(to, from).empty()) return step(value, Kind::exchange, to, demand.site, placement, false);

  // Keeping a gathered value would undo the saving that it was split for, so each pass of a block gathers its own.
  const bool per_site = !(leaving - demand.gathered_once).empty();
  if (per_site) placement.loops = placement.loops | (demand.placement.loops & AxisSet{kMicroBatchAxis});
  return step(value, Kind::all_gather, to, demand.site, placement, per_site);
}

ValueId ShardedBuilder::complete(ValueId value, Kind kind, const Layout& layout) {
  return step(value, kind, layout, sharded_.graph.producer(value).site,
              {sharded_.stage_of(value), sharded_.loops_of(value)}, /*per_site=*/false);
}

ValueId ShardedBuilder::step(ValueId value, Kind kind, const Layout& layout, Site site, Placement placement,
                             bool per_site) {
  const Graph& graph = sharded_.graph;
  for (const ValueId earlier : derived_[value]) {
    const NodeId id = graph.values[earlier].producer;
    if (sharded_.layouts[earlier] != layout || sharded_.placements[id] != placement) continue;
    if (!per_site || running_site(graph, graph.nodes[id].site) == running_site(graph, site)) return earlier;
  }
  const ValueId made = add({.op = Reshard{kind}, .inputs = {value}, .site = site}, {graph.type(value)}, {layout},
                           placement)[0];
  derived_[value].push_back(made);
  return made;
}

void ShardedBuilder::append_with_followers(NodeId id) {
  sharded_.order.push_back(id);
  for (const NodeId follower : followers_[id]) append_with_followers(follower);
}

ShardedGraph ShardedBuilder::finish(std::vector<Result> results) && {
  for (const NodeId id : leaders_) append_with_followers(id);
  sharded_.graph.results = std::move(results);
  return std::move(sharded_);
}

}  // namespace redco
