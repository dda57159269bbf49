#include "core/schedule/turnover.h"

#include <algorithm>

namespace redco {

void overlap_micro_batches(const ShardedGraph& sharded, const Agenda& agenda, std::vector<Unit>& units,
                           std::vector<Slot>& slots) {
  const Graph& graph = sharded.graph;
  const std::vector<Bundle> forward = units[agenda.unit_of(Pass::forward, 0)].bundles;
  const std::vector<Bundle> backward = units[agenda.unit_of(Pass::backward, 0)].bundles;
  const auto readies_weights = [&](const Bundle& bundle) {
    return agenda.is_weight[graph.nodes[bundle[0]].outputs[0]];
  };
  const auto completes_gradients = [&](const Bundle& bundle) {
    const Node& node = graph.nodes[bundle[0]];
    return follows_producer(node) && agenda.is_gradient[node.outputs[0]];
  };
  const auto travels_each_time = [&](const Bundle& bundle) {
    return communicates(graph.nodes[bundle[0]]) && sharded.placements[bundle[0]].loops.has(kMicroBatchAxis);
  };
  const auto opening_end = std::ranges::find_if_not(forward, readies_weights);
  const auto closing = std::find_if_not(backward.rbegin(), backward.rend(), completes_gradients).base();
  if (std::none_of(forward.begin(), opening_end, travels_each_time) &&
      std::none_of(closing, backward.end(), travels_each_time))
    return;

  const auto first_layer = std::ranges::find(graph.blocks, Block::Kind::layer, &Block::kind) - graph.blocks.begin();
  const auto last_stretch = std::find_if(backward.begin(), closing, [&](const Bundle& bundle) {
    return graph.nodes[bundle[0]].site.block <= first_layer && !readies_weights(bundle);
  });
  const auto add_unit = [&](Pass pass, auto begin, auto end) {
    units.push_back({.pass = pass, .bundles = {begin, end}});
    return static_cast<int>(units.size()) - 1;
  };
  const int gathers = add_unit(Pass::forward, forward.begin(), opening_end);
  const int rest_of_forward = add_unit(Pass::forward, opening_end, forward.end());
  const int most_of_backward = add_unit(Pass::backward, backward.begin(), last_stretch);
  const int rest_of_backward = add_unit(Pass::backward, last_stretch, closing);
  const int reductions = add_unit(Pass::backward, closing, backward.end());

  std::vector<Slot> ordered;
  const auto run = [&](int unit, int micro_batch) {
    ordered.push_back({.tasks = {{unit, micro_batch}}, .leaves_traffic = unit != rest_of_forward});
  };
  const int micro_batches = sharded.mesh.micro_batches();
  run(gathers, 0);
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    run(rest_of_forward, micro_batch);
    run(most_of_backward, micro_batch);
    if (micro_batch + 1 < micro_batches) run(gathers, micro_batch + 1);
    run(rest_of_backward, micro_batch);
    run(reductions, micro_batch);
  }
  std::ranges::copy_if(slots, std::back_inserter(ordered),
                       [&](const Slot& slot) { return units[slot.tasks[0].unit].pass == Pass::update; });
  slots = std::move(ordered);
}

}  // namespace redco
