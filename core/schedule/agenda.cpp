#include "core/schedule/agenda.h"

#include <tuple>

#include "core/base/error.h"

namespace redco {
namespace {

using Kind = Reshard::Kind;

std::vector<AxisSet> find_awaited_loops(const ShardedGraph& sharded) {
  const Graph& graph = sharded.graph;
  std::vector<AxisSet> awaited(graph.nodes.size());
  for (const NodeId id : sharded.order) {
    for (const ValueId input : graph.nodes[id].inputs) {
      const NodeId producer = graph.values[input].producer;
      awaited[id] = awaited[id] | awaited[producer] | (sharded.placements[producer].loops - sharded.loops_of(input));
    }
    ensure((awaited[id] & sharded.placements[id].loops).empty(), "a {} waits for the loop that it is in",
           name_of(graph.nodes[id].op));
  }
  return awaited;
}

std::vector<bool> find_weights(const ShardedGraph& sharded) {
  const Graph& graph = sharded.graph;
  std::vector<bool> is_weight(graph.values.size());
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    const bool only_weights = node.inputs.empty()
                                  ? graph.state_of(node) != nullptr
                                  : std::ranges::all_of(node.inputs, [&](ValueId input) { return is_weight[input]; });
    for (const ValueId output : node.outputs) is_weight[output] = only_weights;
  }
  return is_weight;
}

// Each node's unit. A send's is the one that it leaves after.
std::vector<int> assign_units(const ShardedGraph& sharded, const Strategy& strategy, const Agenda& agenda) {
  const Graph& graph = sharded.graph;
  const int first_round = agenda.unit_of(Pass::update, 0);
  std::vector<int> units(graph.nodes.size());
  for (const NodeId id : sharded.order) {
    const Node& node = graph.nodes[id];
    const std::optional<Kind> kind = reshard_kind(node);
    const bool is_late = agenda.awaited_loops[id].has(kMicroBatchAxis);
    if (kind && (completes_producer(*kind) || kind == Kind::send)) {
      units[id] = units[graph.values[node.inputs[0]].producer];
      if (kind == Kind::send && is_late) units[id] = std::max(units[id], first_round);
    } else if (is_late || node.site.phase == Phase::update) {
      units[id] = first_round;
      for (const ValueId input : node.inputs) {
        const bool arrives = reshard_kind(graph.producer(input)) == Kind::send;
        units[id] = std::max(units[id], units[graph.values[input].producer] + (arrives ? 1 : 0));
      }
    } else {
      const bool is_for_weights = strategy.schedule == PipelineSchedule::zero_bubble &&
                                  std::ranges::all_of(node.outputs, [&](ValueId output) {
                                    return sharded.layouts[output].partial.has(kMicroBatchAxis);
                                  });
      const Pass backward = is_for_weights ? Pass::weights : Pass::backward;
      const Pass pass = running_site(graph, node.site).phase == Phase::forward ? Pass::forward : backward;
      units[id] = agenda.unit_of(pass, strategy.virtual_stage_of(node.site.block));
    }
  }
  return units;
}

// Reorders the nodes of one unit so that those which can run as one are neighbours.
class Bundler {
 public:
  Bundler(const ShardedGraph& sharded, const Agenda& agenda)
      : sharded_(sharded), agenda_(agenda), users_(sharded.find_users()), depths_(sharded.graph.nodes.size(), -1) {}

  // A block first readies its weights and last completes their gradients.
  std::vector<Bundle> bundle_blocks(const std::vector<NodeId>& ids) {
    const Graph& graph = sharded_.graph;
    std::vector<Bundle> bundles;
    for (auto at = ids.begin(); at != ids.end();) {
      const int block = graph.nodes[*at].site.block;
      std::vector<NodeId> opening;
      std::vector<NodeId> middle;
      std::vector<NodeId> closing;
      for (; at != ids.end() && graph.nodes[*at].site.block == block; ++at) {
        const ValueId output = graph.nodes[*at].outputs[0];
        const bool completes_gradient =
            reshard_kind(graph.nodes[*at]) && agenda_.is_gradient[output] && !sharded_.loops_of(output).has(kLossChunkAxis) &&
            std::ranges::all_of(users_[output], [&](NodeId user) { return follows_block(user); });
        (agenda_.is_weight[output] ? opening : (completes_gradient ? closing : middle)).push_back(*at);
      }
      append_by_depth(opening, bundles);
      for (const NodeId id : middle) bundles.push_back({id});
      append_by_depth(closing, bundles);
    }
    return bundles;
  }

  void append_by_depth(std::vector<NodeId> ids, std::vector<Bundle>& bundles) {
    for (const NodeId id : ids) {
      depths_[id] = 0;
      for (const ValueId input : sharded_.graph.nodes[id].inputs) {
        depths_[id] = std::max(depths_[id], depths_[sharded_.graph.values[input].producer] + 1);
      }
    }
    std::ranges::stable_sort(ids, {}, [&](NodeId id) { return key_of(id); });
    for (size_t index = 0; index < ids.size(); ++index) {
      if (index == 0 || !can_merge(ids[index - 1], ids[index])) bundles.emplace_back();
      bundles.back().push_back(ids[index]);
    }
    for (const NodeId id : ids) depths_[id] = -1;
  }

 private:
  using Key = std::tuple<int, int, size_t, AxisSet, AxisSet, AxisSet, int, int, double>;

  bool follows_block(NodeId id) const {
    const std::optional<Kind> kind = reshard_kind(sharded_.graph.nodes[id]);
    return agenda_.awaited_loops[id].has(kMicroBatchAxis) || (kind && completes_producer(*kind));
  }

  // Nodes of one depth do not depend on each other.
  Key key_of(NodeId id) const {
    const Node& node = sharded_.graph.nodes[id];
    const Placement& placement = sharded_.placements[id];
    Key key{depths_[id], placement.stage, node.op.index(), placement.loops, agenda_.awaited_loops[id], {}, 0, 0, 0};
    auto& [depth, stage, op, loops, awaited, axes, kind, dtype, detail] = key;
    if (const std::optional<Kind> reshard = reshard_kind(node)) {
      axes = sharded_.axes_of(node);
      kind = static_cast<int>(*reshard);
      dtype = static_cast<int>(sharded_.graph.type(node.inputs[0]).dtype);
      detail = static_cast<int>(sharded_.layouts[node.inputs[0]].reduction);
    } else if (const auto* update = std::get_if<Update>(&node.op)) {
      detail = update->weight_decay;
    } else if (std::holds_alternative<SumSquares>(node.op)) {
      detail = users_[node.outputs[0]].at(0);  // the sum that they are terms of
    }
    return key;
  }

  bool can_merge(NodeId first, NodeId second) const {
    const Node& node = sharded_.graph.nodes[first];
    const std::optional<Kind> kind = reshard_kind(node);
    const bool has_many_operands = kind == Kind::all_reduce || kind == Kind::reduce_scatter ||
                                   kind == Kind::all_gather || std::holds_alternative<Update>(node.op) ||
                                   std::holds_alternative<SumSquares>(node.op);
    return has_many_operands && key_of(first) == key_of(second);
  }

  const ShardedGraph& sharded_;
  const Agenda& agenda_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<int> depths_;  // -1 for the nodes that are not being sorted
};

}  // namespace

int Agenda::unit_of(Pass pass, int index) const {
  const bool runs_backwards = pass == Pass::backward || pass == Pass::weights;
  return static_cast<int>(pass) * virtual_stages + (runs_backwards ? virtual_stages - 1 - index : index);
}

Agenda make_agenda(const ShardedGraph& sharded, const Strategy& strategy, bool merges) {
  Agenda agenda{.virtual_stages = static_cast<int>(strategy.first_blocks.size()),
                .awaited_loops = find_awaited_loops(sharded),
                .is_weight = find_weights(sharded),
                .is_gradient = find_parameter_gradients(sharded.graph)};
  const std::vector<int> units = assign_units(sharded, strategy, agenda);
  const int first_round = agenda.unit_of(Pass::update, 0);
  agenda.units.resize(std::max(first_round, std::ranges::max(units)) + 1);

  std::vector<std::vector<NodeId>> members(agenda.units.size());
  for (const NodeId id : sharded.order) {
    const bool is_send = reshard_kind(sharded.graph.nodes[id]) == Kind::send;
    (is_send ? agenda.units[units[id]].sends : members[units[id]]).push_back(id);
  }

  Bundler bundler(sharded, agenda);
  for (const Pass pass : {Pass::forward, Pass::backward, Pass::weights, Pass::update}) {
    const int count = pass == Pass::update ? static_cast<int>(agenda.units.size()) - first_round : agenda.virtual_stages;
    for (int index = 0; index < count; ++index) {
      const std::vector<NodeId>& ids = members[agenda.unit_of(pass, index)];
      Unit& unit = agenda.units[agenda.unit_of(pass, index)];
      unit.pass = pass;
      unit.index = index;
      if (!merges) {
        for (const NodeId id : ids) unit.bundles.push_back({id});
      } else if (pass == Pass::update) {
        bundler.append_by_depth(ids, unit.bundles);
      } else {
        unit.bundles = bundler.bundle_blocks(ids);
      }
    }
  }
  return agenda;
}

bool runs_in_turn(const ShardedGraph& sharded, const Agenda& agenda, NodeId id, Axis axis, const Place& place) {
  if (sharded.placements[id].loops.has(axis)) return true;
  return place.index[axis] == (agenda.awaited_loops[id].has(axis) ? sharded.mesh.axes[axis].size - 1 : 0);
}

}  // namespace redco
