#include "core/shard/reshard.h"

#include "core/ir/ops/movement.h"

namespace redco {

using Kind = Reshard::Kind;

// Whether one iteration's piece of a value is not all that the same iteration of its user needs.
bool must_leave(const Layout& held, const Layout& wanted, Axis time_axis) {
  return held.partial.has(time_axis) || axes_leaving(held, wanted).has(time_axis);
}

// What devices must hold before a loop over `time_axes` can slice its pieces out.
Layout before_loops(Layout layout, AxisSet time_axes) {
  for (AxisList& axes : layout.splits) {
    const Axis* first = std::ranges::find_if(axes, [&](Axis axis) { return time_axes.has(axis); });
    axes = axes.without(axes.set(first - axes.begin()));
  }
  return layout.without_splits({});
}

// `to`, but still split over the outer axes of `from` that it has no use for. An exchange among few ranks leads there,
// and a gather from there on.
Layout before_gather(const Layout& from, Layout to) {
  const AxisSet used = to.split_axes();
  for (size_t dim = 0; dim < from.splits.size(); ++dim) {
    const AxisList& held = from.splits[dim];
    AxisList& wanted = to.splits[dim];
    if (held.common_prefix(wanted) != wanted.size() || from.ramp_of(dim) != to.ramp_of(dim)) continue;
    while (wanted.size() < held.size() && !used.has(held[wanted.size()])) wanted.push_back(held[wanted.size()]);
  }
  return to;
}

ShardedBuilder::ShardedBuilder(const Graph& source, const Mesh& mesh, AxisSet host_axes)
    : sharded_{without_nodes(source), mesh}, host_axes_(host_axes) {}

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
  (follows_producer(node) ? followers_[graph.values[node.inputs[0]].producer] : leaders_).push_back(id);
  followers_.emplace_back();
  sharded_.placements.push_back(placement);
  graph.nodes.push_back(std::move(node));
  return graph.nodes.back().outputs;
}

// Whatever shrinks the value comes before it travels, and whatever grows it comes after.
ValueId ShardedBuilder::reshard(ValueId value, const Demand& demand) {
  value = all_reduce(scatter(leave_loops(value, demand), demand));
  if (sharded_.stage_of(value) != demand.placement.stage) {
    value = step(value, {Kind::send, /*follows=*/true}, Layout(sharded_.layouts[value]),
                 sharded_.graph.producer(value).site, {demand.placement.stage, sharded_.loops_of(value)},
                 /*per_site=*/false);
  }
  value = move_pieces(value, demand);
  if (sharded_.layouts[value] == demand.layout) return value;
  const AxisSet loops = sharded_.loops_of(value) | (demand.layout.split_axes() & kTimeAxes);
  return step(value, {Kind::slice}, demand.layout, demand.site, {demand.placement.stage, loops}, /*per_site=*/false);
}

// The loops lie one within another, so leaving one means leaving those inside it first.
ValueId ShardedBuilder::leave_loops(ValueId value, const Demand& demand) {
  const Layout layout = sharded_.layouts[value];
  const bool leaves_micro_batches = must_leave(layout, demand.layout, kMicroBatchAxis);
  const bool leaves_lanes = leaves_micro_batches || must_leave(layout, demand.layout, kLaneAxis);
  if (leaves_lanes || must_leave(layout, demand.layout, kChunkAxis)) value = leave_loop(value, kChunkAxis);
  if (leaves_lanes) value = leave_loop(value, kLaneAxis);
  if (demand.scatters_each_micro_batch) value = scatter(value, demand);
  return leaves_micro_batches ? leave_loop(value, kMicroBatchAxis) : value;
}

ValueId ShardedBuilder::leave_loop(ValueId value, Axis axis) {
  Layout layout = sharded_.layouts[value];
  if (layout.partial.has(axis)) return complete(value, Kind::accumulate, layout.reduced({axis}));
  if (!layout.split_axes().has(axis)) return value;
  // Devices that share an iteration's piece would each assemble scattered parts, so they gather the piece first.
  for (const AxisList& axes : Layout(layout).splits) {
    const AxisSet inside = axes.set(std::ranges::find(axes, axis) - axes.begin() + 1);
    if (!inside.empty()) value = complete(value, Kind::all_gather, layout = layout.without_splits(inside));
  }
  return complete(value, Kind::assemble, layout.without_splits({axis}));
}

// A partial axis that the demand splits next is reduced and split at once.
ValueId ShardedBuilder::scatter(ValueId value, const Demand& demand) {
  Layout layout = sharded_.layouts[value];
  AxisSet scattered;
  for (size_t dim = 0; dim < layout.splits.size(); ++dim) {
    AxisList& held = layout.splits[dim];
    const AxisList& wanted = demand.layout.splits[dim];
    if (held.common_prefix(wanted) != held.size() || layout.ramp_of(dim) != demand.layout.ramp_of(dim)) continue;
    while (held.size() < wanted.size() && (layout.partial - kTimeAxes).has(wanted[held.size()])) {
      scattered.add(wanted[held.size()]);
      held.push_back(wanted[held.size()]);
    }
  }
  if (scattered.empty()) return value;
  const Layout in_host = layout.without_splits(scattered - host_axes_).reduced(scattered & host_axes_);
  if (runs_in_two_levels(value, scattered) && axes_leaving(in_host, layout).empty()) {
    value = complete(value, Kind::reduce_scatter, in_host);
  }
  return complete(value, Kind::reduce_scatter, layout.reduced(scattered));
}

// In two levels, each device of a host takes one piece across the network.
ValueId ShardedBuilder::all_reduce(ValueId value) {
  const Layout layout = sharded_.layouts[value];
  if (layout.partial.empty()) return value;
  if (!runs_in_two_levels(value, layout.partial) || layout.split_axes().has(kChunkAxis)) {
    return complete(value, Kind::all_reduce, layout.reduced(layout.partial));
  }
  const AxisSet inner = layout.partial & host_axes_;
  const Box box = box_at(sharded_.mesh, sharded_.graph.shape(value), layout, {});
  const auto divides = [&](const Range& range) {
    return range.size % sharded_.mesh.size(inner) == 0 || range.size == std::ranges::max(box, {}, &Range::size).size;
  };
  Layout in_pieces = layout.reduced(inner);
  for (const Axis axis : AxisList(inner))
    in_pieces.splits[std::ranges::find_if(box, divides) - box.begin()].push_back(axis);
  value = complete(value, Kind::reduce_scatter, in_pieces);
  value = complete(value, Kind::all_reduce, in_pieces.reduced(layout.partial));
  return complete(value, Kind::all_gather, layout.reduced(layout.partial));
}

// For a vector or a scalar, the latency of more steps would cost more than they save.
bool ShardedBuilder::runs_in_two_levels(ValueId value, AxisSet axes) const {
  return !(axes & host_axes_).empty() && !(axes - host_axes_).empty() && sharded_.graph.shape(value).size() > 1;
}

ValueId ShardedBuilder::move_pieces(ValueId value, const Demand& demand) {
  Layout from = sharded_.layouts[value];
  const Layout to = before_loops(demand.layout, kTimeAxes - from.split_axes());
  if (axes_leaving(from, to).empty()) return value;

  Placement placement{demand.placement.stage, sharded_.loops_of(value)};
  if (!axes_leaving(to, from).empty()) {
    const Layout halfway = before_gather(from, to);
    const Kind kind = axes_leaving(from, halfway).empty() ? Kind::slice : Kind::exchange;
    value = step(value, {kind}, from = halfway, demand.site, placement, /*per_site=*/false);
  }
  const AxisSet leaving = axes_leaving(from, to);
  if (leaving.empty()) return value;

  // Keeping a gathered value would undo the saving that it was split for, so each pass of a block gathers its own.
  const bool per_site = !(leaving - demand.gathered_once).empty();
  if (per_site) placement.loops = placement.loops | (demand.placement.loops & AxisSet{kMicroBatchAxis});
  const Layout in_host = from.without_splits(leaving - host_axes_);
  if (runs_in_two_levels(value, leaving) && axes_leaving(in_host, from).empty()) {
    value = step(value, {Kind::all_gather}, in_host, demand.site, placement, per_site);
  }
  return step(value, {Kind::all_gather}, to, demand.site, placement, per_site);
}

ValueId ShardedBuilder::complete(ValueId value, Kind kind, const Layout& layout) {
  return step(value, {kind, /*follows=*/true}, layout, sharded_.graph.producer(value).site,
              {sharded_.stage_of(value), sharded_.loops_of(value)}, /*per_site=*/false);
}

ValueId ShardedBuilder::step(ValueId value, Reshard op, const Layout& layout, Site site, Placement placement,
                             bool per_site) {
  const Graph& graph = sharded_.graph;
  for (const ValueId earlier : derived_[value]) {
    const NodeId id = graph.values[earlier].producer;
    if (sharded_.layouts[earlier] != layout || sharded_.placements[id] != placement ||
        follows_producer(graph.nodes[id]) != op.follows) {
      continue;
    }
    if (!per_site || running_site(graph, graph.nodes[id].site) == running_site(graph, site)) return earlier;
  }
  const ValueId made = add({.op = op, .inputs = {value}, .site = site, .rules = op.rules({})}, {graph.type(value)},
                           {layout}, placement)[0];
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
