#include "core/shard/lower.h"

#include "core/ir/ops/arithmetic.h"
#include "core/shard/reshard.h"

namespace redco {
namespace {

constexpr ValueId kNone = -1;

class Lowering {
 public:
  Lowering(const Graph& graph, const Strategy& strategy, const Sharding& sharding)
      : graph_(graph),
        strategy_(strategy),
        sharding_(sharding),
        users_(find_users(graph)),
        builder_(graph, strategy.mesh, strategy.host_axes),
        made_(graph.values.size(), kNone),
        source_copies_(graph.values.size()) {}

  ShardedGraph run() && {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (graph_.nodes[id].op.is<Add>()) {
        lower_sum(id);
      } else if (!is_free_source(graph_, graph_.nodes[id]) && !graph_.nodes[id].rules.is_made_at_use) {
        lower_node(id);
      }
    }
    std::vector<Result> results;
    for (const Result& result : graph_.results) {
      const Layout whole{std::vector<AxisList>(graph_.shape(result.value).size())};
      results.push_back({result.name, obtain(result.value, {whole, {0, Phase::update}})});
    }
    return std::move(builder_).finish(std::move(results));
  }

 private:
  const ShardedGraph& sharded() const { return builder_.sharded(); }
  int zero_stage(const Split& split) const { return split.tactic < 0 ? 0 : strategy_.tactics[split.tactic].zero; }

  Placement placement_of(NodeId id) const {
    Placement placement{strategy_.stage_of(graph_.nodes[id].site.block)};
    for (const Split& split : sharding_[id]) {
      if (kTimeAxes.has(split.axis)) placement.loops.add(split.axis);
    }
    return placement;
  }

  Demand demand_of(NodeId id, ValueId input) const {
    Demand demand{input_layout(graph_, sharding_, id, input), graph_.nodes[id].site, placement_of(id)};
    for (const Split& split : sharding_[graph_.values[input].producer]) {
      if (zero_stage(split) == 1 || zero_stage(split) == 2) demand.gathered_once.add(split.axis);
    }
    demand.scatters_each_micro_batch =
        std::ranges::any_of(sharding_[id], [&](const Split& split) { return zero_stage(split) >= 2; });
    return demand;
  }

  Node source_at(ValueId value, Site site) const {
    Node source = graph_.producer(value);
    source.site = site;
    return source;
  }

  ValueId obtain(ValueId value, const Demand& demand) {
    if (made_[value] != kNone) return builder_.reshard(nearest_copy(value, demand), demand);
    if (graph_.producer(value).rules.is_made_at_use) return builder_.reshard(make_at_use(value, demand), demand);
    for (const ValueId copy : source_copies_[value]) {
      if (sharded().layouts[copy] == demand.layout && sharded().stage_of(copy) == demand.placement.stage) return copy;
    }
    const Placement placement{demand.placement.stage, demand.layout.split_axes() & kTimeAxes};
    return source_copies_[value].emplace_back(
        builder_.add(source_at(value, demand.site), {graph_.type(value)}, {demand.layout}, placement)[0]);
  }

  // It is split as its user wants it, whatever the tactics made of it, so that only its small inputs ever travel.
  ValueId make_at_use(ValueId value, const Demand& demand) {
    Node node = source_at(value, demand.site);
    const auto layout_of = [&](ValueId operand) {
      Layout layout;
      for (const Dim& dim : graph_.shape(operand)) {
        const int position = find_dim(graph_.shape(value), dim.name);
        const bool is_whole = position < 0 || std::ranges::count(node.rules.whole, dim.name) > 0;
        layout.splits.push_back(is_whole ? AxisList{} : demand.layout.splits[position]);
      }
      return layout;
    };
    const Placement placement{demand.placement.stage, demand.placement.loops & AxisSet{kMicroBatchAxis}};
    for (ValueId& input : node.inputs) input = obtain(input, {layout_of(input), demand.site, placement});
    return builder_.add(node, {graph_.type(value)}, {layout_of(value)}, placement)[0];
  }

  // A frozen parameter never changes, so each stage that reads it keeps its own.
  ValueId nearest_copy(ValueId value, const Demand& demand) {
    const StateInfo* state = graph_.state_of(graph_.producer(value));
    const int stage = demand.placement.stage;
    if (state == nullptr || !state->is_frozen || sharded().stage_of(made_[value]) == stage) return made_[value];
    for (const ValueId copy : source_copies_[value]) {
      if (sharded().stage_of(copy) == stage) return copy;
    }
    return source_copies_[value].emplace_back(builder_.add(source_at(value, demand.site), {graph_.type(value)},
                                                           {sharded().layouts[made_[value]]}, {stage})[0]);
  }

  // Whether every user of a partial sum can work on it as it is, and pass the reduction on.
  bool stays_partial(ValueId value) const {
    if (made_[value] == kNone) return false;
    const Layout& layout = sharded().layouts[made_[value]];
    if (layout.partial.empty() || !(layout.partial & kTimeAxes).empty() || layout.reduction != Reduction::sum) {
      return false;
    }
    return std::ranges::all_of(users_[value], [&](NodeId id) {
      const Node& user = graph_.nodes[id];
      const size_t position = std::ranges::find(user.inputs, value) - user.inputs.begin();
      const auto needs_axis = [&](const Split& split) { return layout.partial.has(split.axis); };
      return user.rules.linear.has(position) && std::ranges::none_of(sharding_[id], needs_axis) &&
             input_layout(graph_, sharding_, id, value) == layout.reduced(layout.partial) &&
             placement_of(id).stage == sharded().stage_of(made_[value]);
    });
  }

  void lower_node(NodeId id) {
    Node node = graph_.nodes[id];
    AxisSet passed;
    for (ValueId& input : node.inputs) {
      if (passed.empty() && stays_partial(input)) {
        input = made_[input];
        passed = sharded().layouts[input].partial;
      } else {
        input = obtain(input, demand_of(id, input));
      }
    }
    std::vector<TensorType> types;
    std::vector<Layout> layouts;
    for (const ValueId output : node.outputs) {
      types.push_back(graph_.type(output));
      layouts.push_back(output_layout(graph_, sharding_, id, output));
      layouts.back().partial = layouts.back().partial | passed;
    }
    const std::vector<ValueId> outputs = builder_.add(std::move(node), types, layouts, placement_of(id));
    for (size_t index = 0; index < outputs.size(); ++index) made_[graph_.nodes[id].outputs[index]] = outputs[index];
  }

  // Terms that lie alike, and would each have to be reduced or sent.
  struct Terms {
    ValueId first = 0;  // in the source graph
    std::vector<ValueId> lowered;
  };

  // Terms that lie alike are added where they are, so that their sum travels once.
  void lower_sum(NodeId id) {
    const Node& node = graph_.nodes[id];
    const Placement placement = placement_of(id);
    std::vector<Terms> groups;
    for (const ValueId term : node.inputs) {
      const Demand demand = demand_of(id, term);
      const bool is_only_use = made_[term] != kNone && users_[term].size() == 1;
      const ValueId lowered = is_only_use ? builder_.leave_loops(made_[term], demand) : obtain(term, demand);
      const bool travels =
          !sharded().layouts[lowered].partial.empty() || sharded().stage_of(lowered) != placement.stage;
      const auto alike = std::ranges::find_if(groups, [&](const Terms& group) {
        const ValueId other = group.lowered[0];
        return travels && graph_.shape(group.first) == graph_.shape(term) &&
               sharded().layouts[other] == sharded().layouts[lowered] &&
               sharded().layouts[other].reduction == Reduction::sum &&
               sharded().stage_of(other) == sharded().stage_of(lowered);
      });
      (alike == groups.end() ? groups.emplace_back(Terms{term}) : *alike).lowered.push_back(lowered);
    }

    ValueId& sum = made_[node.outputs[0]];
    if (groups.size() == 1) {
      sum = add_in_place(node, groups[0].lowered);
      return;
    }
    Node whole = node;
    whole.inputs.clear();
    for (const Terms& group : groups) {
      whole.inputs.push_back(builder_.reshard(add_in_place(node, group.lowered), demand_of(id, group.first)));
    }
    sum = builder_.add(std::move(whole), {graph_.type(node.outputs[0])},
                       {output_layout(graph_, sharding_, id, node.outputs[0])}, placement)[0];
  }

  ValueId add_in_place(const Node& sum, const std::vector<ValueId>& terms) {
    const ValueId last = std::ranges::max(terms);
    if (terms.size() == 1) return last;
    const Placement placement{sharded().stage_of(last), sharded().loops_of(last)};
    const bool is_at_home = placement.stage == strategy_.stage_of(sum.site.block);
    const Site site = is_at_home ? sum.site : sharded().graph.producer(last).site;
    return builder_.add({.op = Add{}, .inputs = terms, .site = site, .rules = sum.rules}, {sharded().graph.type(last)},
                        {sharded().layouts[last]}, placement)[0];
  }

  const Graph& graph_;
  const Strategy& strategy_;
  const Sharding& sharding_;
  std::vector<std::vector<NodeId>> users_;
  ShardedBuilder builder_;
  std::vector<ValueId> made_;                        // each value as its node left it; none for a free source
  std::vector<std::vector<ValueId>> source_copies_;  // of a free source or a frozen parameter
};

}  // namespace

ShardedGraph lower(const Graph& graph, const Strategy& strategy, const Sharding& sharding) {
  return Lowering(graph, strategy, sharding).run();
}

}  // namespace redco
