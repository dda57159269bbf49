#include "core/plan/tensor_plans.h"

#include <fmt/format.h>

#include "core/base/text.h"
#include "core/ir/ops/sources.h"
#include "core/shard/inner_dims.h"

namespace redco {
namespace {

std::string reason_for(const Strategy& strategy, const std::vector<Split>& splits) {
  std::vector<std::string> reasons;
  for (auto at = splits.begin(); at != splits.end();) {
    const Split& first = *at;
    AxisList axes;
    for (; at != splits.end() && at->tactic == first.tactic && at->dim == first.dim; ++at) axes.push_back(at->axis);
    reasons.push_back(fmt::format("tactic {} ({}) splits {} over {}", first.tactic + 1,
                                  name_of(strategy.tactics[first.tactic].kind), first.dim.text(),
                                  to_string(strategy.mesh, axes)));
  }
  return reasons.empty() ? "no tactic splits it" : join(reasons, "; ");
}

// Of a matrix that a tensor tactic passed over. Otherwise it is empty.
std::string why_whole(const CompiledStep& step, const InnerDims& inner, const Node& node) {
  const Graph& graph = step.sharded.graph;
  const Shape& shape = graph.shape(node.outputs[0]);
  const auto is_tensor = [&](const Split& split) {
    return step.strategy.tactics[split.tactic].kind == TacticKind::tensor;
  };
  if (shape.size() < 2 || step.strategy.first_tactic(TacticKind::tensor, node.site.block) == nullptr ||
      std::ranges::any_of(step.state_splits[node.op.get<State>().index], is_tensor))
    return "";
  std::vector<std::string> causes;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const NodeId id = inner.obstacle_to(node.outputs[0], dim);
    if (id < 0 || shape[dim].size == 1) continue;
    const Node& obstacle = graph.nodes[id];
    causes.push_back(obstacle.op.is<Input>()
                         ? fmt::format("{} is the data's own", shape[dim].name.text())
                         : fmt::format("{} in {} needs {} whole", obstacle.op.name(),
                                       graph.blocks[obstacle.site.block].name, shape[dim].name.text()));
  }
  if (std::ssize(causes) < std::ranges::count_if(shape, [](const Dim& dim) { return dim.size > 1; }))
    causes.emplace_back("it shares a dimension with a weight that is split along another");
  return fmt::format(" (tensor parallelism leaves it whole: {})", join(causes, ", "));
}

int64_t count_pieces(const Mesh& mesh, const Shape& shape, const Layout& layout) {
  int64_t pieces = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    pieces *= std::ranges::count_if(mesh.group({}, layout.splits[dim].set()), [&](const Place& place) {
      return range_at(mesh, shape[dim].size, layout.splits[dim], place).size > 0;
    });
  }
  return pieces;
}

}  // namespace

std::vector<TensorPlan> tensor_plans(const CompiledStep& step) {
  const ShardedGraph& sharded = step.sharded;
  const InnerDims inner(sharded.graph);
  std::vector<TensorPlan> tensors;
  for (const Node* node : parameter_nodes(sharded.graph)) {
    const int state = node->op.get<State>().index;
    if (sharded.graph.states[state].nf4 && sharded.graph.states[state].is_buffer) continue;  // a weight's scales
    const Shape& shape = sharded.graph.shape(node->outputs[0]);
    const Layout& layout = sharded.layouts[node->outputs[0]];
    tensors.push_back({sharded.graph.states[state].name, to_string(sharded.mesh, shape, layout),
                       count_pieces(sharded.mesh, shape, layout),
                       reason_for(step.strategy, step.state_splits[state]) + why_whole(step, inner, *node)});
  }
  return tensors;
}

}  // namespace redco
