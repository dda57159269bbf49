#include "core/schedule/agenda.h"

#include "core/base/error.h"
#include "core/ir/ops/movement.h"
#include "core/schedule/bundle.h"
#include "core/schedule/overlap.h"

namespace redco {
namespace {

using Kind = Reshard::Kind;

// What comes from an earlier sweep is there already. So is the total of a loop that has only one iteration, for the
// nodes that the loop goes on to use: `is_inlined` marks those.
std::vector<AxisSet> find_awaited_loops(const ShardedGraph& sharded, const std::vector<bool>& is_inlined) {
  const Graph& graph = sharded.graph;
  std::vector<AxisSet> awaited(graph.nodes.size());
  for (const NodeId id : sharded.order) {
    const Placement& placement = sharded.placements[id];
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = graph.values[input].producer;
      const Placement& made = sharded.placements[producer];
      if (made.sweep != placement.sweep) continue;
      const AxisSet loops = awaited[producer] | (made.loops - sharded.loops_of(input));
      awaited[id] = awaited[id] | (made.chunk_sweep == placement.chunk_sweep ? loops : loops - AxisSet{kChunkAxis});
    }
    if (is_inlined[id]) awaited[id] = awaited[id] - AxisSet{kMicroBatchAxis};
    ensure((awaited[id] & placement.loops).empty(), "a {} waits for the loop that it is in", graph.nodes[id].op.name());
  }
  return awaited;
}

// With a single micro-batch: the nodes of its loop, and all that they depend on.
std::vector<bool> find_inlined(const ShardedGraph& sharded) {
  if (sharded.mesh.size({kMicroBatchAxis, kLaneAxis}) > 1) return std::vector<bool>(sharded.graph.nodes.size());
  std::vector<bool> is_inlined = sharded.find_feeders({kMicroBatchAxis});
  for (const NodeId id : sharded.order)
    is_inlined[id] = is_inlined[id] || sharded.placements[id].loops.has(kMicroBatchAxis);
  return is_inlined;
}

std::vector<bool> find_weights(const ShardedGraph& sharded) {
  const Graph& graph = sharded.graph;
  std::vector<bool> is_weight(graph.values.size());
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    const bool only_weights = node.inputs.empty()
                                  ? graph.state_of(node) != nullptr
                                  : std::ranges::all_of(node.inputs, [&](ValueId input) { return is_weight[input]; });
    // As a weight, it would be made before its block begins, beside all the others.
    if (node.rules.is_made_at_use && !sharded.placements[id].loops.empty()) continue;
    for (const ValueId output : node.outputs) {
      is_weight[output] = only_weights && (sharded.layouts[output].split_axes() & kTimeAxes).empty();
    }
  }
  return is_weight;
}

std::vector<bool> find_nodes_for_after_loop(const ShardedGraph& sharded, const std::vector<bool>& is_inlined) {
  const Graph& graph = sharded.graph;
  std::vector<bool> is_needed_in_loop(graph.nodes.size());
  std::vector<bool> is_for_after(graph.nodes.size());
  const auto is_term = [&](ValueId value) { return sharded.layouts[value].partial.has(kMicroBatchAxis); };
  for (const NodeId id : sharded.backwards()) {
    const Node& node = graph.nodes[id];
    is_for_after[id] = !is_needed_in_loop[id] && std::ranges::all_of(node.outputs, is_term);
    if (follows_producer(node) ? !is_needed_in_loop[id] : !is_inlined[id]) continue;
    for (const ValueId input : node.inputs) is_needed_in_loop[graph.values[input].producer] = true;
  }
  return is_for_after;
}

// An update is long, and must not hold up the scalars that other stages' updates wait for. So it runs in the last
// round, with all that only it needs.
void put_off_updates(const ShardedGraph& sharded, int first_round, std::vector<int>& units) {
  const Graph& graph = sharded.graph;
  const int last_round = std::ranges::max(units);
  std::vector<bool> is_needed_sooner(graph.nodes.size());
  for (const NodeId id : sharded.backwards()) {
    const Node& node = graph.nodes[id];
    const bool waits = units[id] >= first_round && !is_needed_sooner[id] && reshard_kind(node) != Kind::send;
    if (waits) units[id] = last_round;
    for (const ValueId input : node.inputs) {
      if (!waits) is_needed_sooner[graph.values[input].producer] = true;
    }
  }
}

// Each node's unit within its sweep. A send's is the one that it leaves after.
std::vector<int> assign_units(const ShardedGraph& sharded, const Strategy& strategy, const Agenda& agenda) {
  const Graph& graph = sharded.graph;
  const int first_round = agenda.unit_of(Pass::update, 0);
  std::vector<int> units(graph.nodes.size());
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    const bool is_late = agenda.awaited_loops[id].has(kMicroBatchAxis);
    if (follows_producer(node)) {
      units[id] = units[graph.values[node.inputs[0]].producer];
      if (reshard_kind(node) == Kind::send && is_late) units[id] = std::max(units[id], first_round);
    } else if (is_late || node.site.phase == Phase::update) {
      units[id] = first_round;
      for (const ValueId input : node.inputs) {
        const NodeId producer = graph.values[input].producer;
        if (sharded.placements[producer].sweep != sharded.placements[id].sweep) continue;
        units[id] = std::max(units[id], units[producer] + (reshard_kind(graph.nodes[producer]) == Kind::send ? 1 : 0));
      }
    } else {
      const bool is_put_off = strategy.schedule == PipelineSchedule::zero_bubble && agenda.is_for_after_loop[id];
      const Pass backward = is_put_off ? Pass::weights : Pass::backward;
      const Pass pass = running_site(graph, node.site).phase == Phase::forward ? Pass::forward : backward;
      units[id] = agenda.unit_of(pass, strategy.virtual_stage_of(node.site.block));
    }
  }
  put_off_updates(sharded, first_round, units);
  return units;
}

// Puts the nodes of one sweep's units, which `members` lists, into bundles.
void fill_units(const ShardedGraph& sharded, const Strategy& strategy, const Agenda& agenda, bool merges,
                std::span<const std::vector<NodeId>> members, std::span<Unit> units) {
  const int first_round = agenda.unit_of(Pass::update, 0);
  Bundler bundler(sharded, agenda, merges);
  std::vector<std::vector<BlockWork>> blocks(merges || strategy.overlap ? first_round : 0);
  for (size_t unit = 0; unit < blocks.size(); ++unit) blocks[unit] = bundler.by_block(members[unit]);
  if (const int last = agenda.virtual_stages - 1; strategy.overlap && strategy.schedule != PipelineSchedule::gpipe) {
    fetch_across_passes(sharded, blocks[agenda.unit_of(Pass::forward, last)],
                        blocks[agenda.unit_of(Pass::backward, last)]);
  }

  for (const Pass pass : {Pass::forward, Pass::backward, Pass::weights, Pass::update}) {
    const int count = pass == Pass::update ? static_cast<int>(units.size()) - first_round : agenda.virtual_stages;
    for (int index = 0; index < count; ++index) {
      const int at = agenda.unit_of(pass, index);
      Unit& unit = units[at];
      unit.pass = pass;
      unit.index = index;
      if (pass != Pass::update && !blocks.empty()) {
        unit.bundles =
            strategy.overlap ? order_for_overlap(sharded, agenda, std::move(blocks[at])) : order_plainly(blocks[at]);
      } else if (merges) {
        unit.bundles = bundler.for_update(members[at]);
      } else {
        for (const NodeId id : members[at]) unit.bundles.push_back({id});
      }
    }
  }
}

}  // namespace

int Agenda::unit_of(Pass pass, int index) const {
  const bool runs_backwards = pass == Pass::backward || pass == Pass::weights;
  return static_cast<int>(pass) * virtual_stages + (runs_backwards ? virtual_stages - 1 - index : index);
}

Agenda make_agenda(const ShardedGraph& sharded, const Strategy& strategy, bool merges) {
  const std::vector<bool> is_inlined = find_inlined(sharded);
  Agenda agenda{.virtual_stages = static_cast<int>(strategy.first_blocks.size()),
                .sweeps = std::ranges::max(sharded.placements, {}, &Placement::sweep).sweep + 1,
                .awaited_loops = find_awaited_loops(sharded, is_inlined),
                .is_for_after_loop = find_nodes_for_after_loop(sharded, is_inlined),
                .is_weight = find_weights(sharded),
                .is_gradient = find_parameter_gradients(sharded.graph)};
  const std::vector<int> units = assign_units(sharded, strategy, agenda);
  const size_t count = std::max(agenda.unit_of(Pass::update, 0), std::ranges::max(units)) + 1;
  agenda.units.resize(agenda.sweeps * count);

  std::vector<std::vector<NodeId>> members(agenda.units.size());
  for (const NodeId id : sharded.order) {
    const size_t unit = sharded.placements[id].sweep * count + units[id];
    (reshard_kind(sharded.graph.nodes[id]) == Kind::send ? agenda.units[unit].sends : members[unit]).push_back(id);
  }
  for (size_t first = 0; first < members.size(); first += count) {
    fill_units(sharded, strategy, agenda, merges, std::span(members).subspan(first, count),
               std::span(agenda.units).subspan(first, count));
  }
  return agenda;
}

bool is_urgent(const ShardedGraph& sharded, const Agenda& agenda, const Bundle& bundle) {
  const Node& node = sharded.graph.nodes[bundle[0]];
  const AxisSet loops = sharded.placements[bundle[0]].loops;
  return communicates(node) && loops.has(kMicroBatchAxis) && !loops.has(kChunkAxis) &&
         !agenda.is_weight[node.outputs[0]] && !agenda.is_gradient[node.outputs[0]];
}

bool runs_in_iteration(const ShardedGraph& sharded, const Agenda& agenda, NodeId id, Axis axis, const Place& place) {
  if (sharded.placements[id].loops.has(axis)) return true;
  return place.index[axis] == (agenda.awaited_loops[id].has(axis) ? sharded.mesh.axes[axis].size - 1 : 0);
}

}  // namespace redco
