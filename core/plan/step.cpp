#include "core/plan/step.h"

#include "core/base/error.h"
#include "core/ir/precision.h"
#include "core/ir/verify.h"
#include "core/optim/optimizer.h"
#include "core/shard/strategy.h"
#include "core/tasks/causal_lm.h"

namespace redco {

Graph build_training_step(const Model& model, BatchShape shape, const JobSpec& spec) {
  Graph graph;
  minimize(causal_lm::loss(graph, model, shape), spec);
  graph = remove_dead_nodes(graph);
  if (spec.precision == DType::bf16) graph = to_mixed_precision(graph);
  verify(graph);
  return graph;
}

BatchShape batch_shape_of(const Graph& step) {
  for (const ValueInfo& value : step.values) {
    const Shape& shape = value.type.shape;
    if (names_of(shape) == std::vector<Symbol>{kBatchDim, kSequenceDim}) return {shape[0].size, shape[1].size};
  }
  fail_internal("a step has no tokens");
}

std::vector<double> flops_of_blocks(const Graph& step) {
  std::vector<double> flops(step.blocks.size());
  for (const Node& node : step.nodes) flops[node.site.block] += flops_of(node.op, step.signature(node));
  return flops;
}

}  // namespace redco
