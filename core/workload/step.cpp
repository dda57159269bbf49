#include "core/workload/step.h"

#include <functional>

#include "core/base/error.h"
#include "core/device/has_kernel.h"
#include "core/ir/decompose.h"
#include "core/ir/ops/fused/convolution.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/precision.h"
#include "core/ir/verify.h"
#include "core/optim/optimizer.h"
#include "core/tasks/distillation.h"
#include "core/tasks/inputs.h"
#include "core/tasks/task.h"
#include "core/tasks/token_keys.h"
#include "core/workload/frozen.h"
#include "core/workload/lora.h"

namespace redco {

namespace {

const Task& task_in(const JobSpec& spec) { return task_of(spec.task.value_or(TaskKind::causal_lm)); }

// With any adapters, and with primitives in the place of each fused op that has no kernel.
Graph adapted(Graph forward, const Model& model, BatchShape shape, const JobSpec& spec, bool is_training) {
  if (spec.lora.is_on()) forward = add_adapters(forward, model, spec, is_training);
  freeze_parameters(forward, model, spec, is_training);
  if (is_training && needs_token_keys(shape)) forward = draw_by_token(forward, task_in(spec).inputs({shape}));
  // These kernels sum their weights' gradients over the rows, which privacy needs apart.
  const bool keeps_rows_apart = is_training && spec.privacy.is_on();
  return decompose(std::move(forward), [&](const Op& op) {
    return !has_kernel(op) || (keeps_rows_apart && (op.is<Norm>() || op.is<Convolution>()));
  });
}

Graph loss_graph(const Model& model, BatchShape shape, const JobSpec& spec, bool is_training) {
  Graph graph;
  const Scope root(graph, is_training);
  RouterTally& routers = root.routers();
  const double usual_weight = spec.model.init == WeightInit::random ? model.router_aux_loss_coef.value_or(0) : 0;
  const double balance_weight = spec.router_aux_loss_coef.value_or(usual_weight);
  routers.wants_balance = balance_weight > 0;
  const Task& task = task_in(spec);
  Value loss = task.loss != nullptr ? task.loss(root, model, shape) : task.loss_by_spec(root, model, shape, spec);
  if (routers.balance_loss) loss = loss + scale(routers.balance_loss, static_cast<float>(balance_weight));
  graph.results.insert(graph.results.begin(), {kLossResult, loss.id});
  if (routers.imbalance) graph.results.push_back({kExpertImbalanceResult, routers.imbalance.id});
  return adapted(std::move(graph), model, shape, spec, is_training);
}

Graph finished(const Graph& built, const JobSpec& spec, bool keeps_states) {
  Graph graph = remove_dead_nodes(built, keeps_states);
  if (spec.precision == DType::bf16) graph = to_mixed_precision(graph, !spec.has_bf16_weights);
  verify(graph);
  return graph;
}

Graph for_forward_use(Graph graph, const Model& model, const JobSpec& spec, WeightsAre weights) {
  for (StateInfo& state : graph.states) {
    if (weights == WeightsAre::in_training || !state.is_trained()) continue;
    state.is_frozen = true;
    state.may_be_new = false;
  }
  if (model.nf4 && (spec.lora.is_on() || weights == WeightsAre::fixed)) graph = quantize_frozen(graph, model);
  return graph;
}

Graph finished_forward(const Graph& graph, const Model& model, const JobSpec& spec, WeightsAre weights) {
  return finished(for_forward_use(graph, model, spec, weights), spec, /*keeps_states=*/false);
}

Graph with_any_teacher(Graph student, BatchShape shape, const JobSpec& spec, const FrozenModel* teacher) {
  if (teacher == nullptr) return student;
  const Model& model = teacher->model;
  Graph graph;
  const Scope root(graph, /*is_training=*/false);
  const Value hidden = head_tokens(run_body(root, model, shape), shape);
  graph.begin_block("lm_head", Block::Kind::loss);
  graph.results.push_back({kScoresOutput, shared_logits(model.logits(root, hidden), spec.teacher).id});
  graph = adapted(std::move(graph), model, shape, teacher->spec, /*is_training=*/false);
  return with_teacher(
      student, in_role(for_forward_use(std::move(graph), model, teacher->spec, WeightsAre::fixed), teacher->role));
}

}  // namespace

Graph build_training_step(const Model& model, BatchShape shape, const JobSpec& spec, const FrozenModel* teacher) {
  Graph graph = loss_graph(model, shape, spec, /*is_training=*/true);
  if (model.nf4 && spec.lora.is_on()) graph = quantize_frozen(graph, model);
  graph = with_any_teacher(std::move(graph), shape, spec, teacher);
  minimize(graph.value(graph.results[0].value), spec);
  return finished(graph, spec, /*keeps_states=*/true);
}

Graph build_evaluation(const Model& model, BatchShape shape, const JobSpec& spec, WeightsAre weights,
                       const FrozenModel* teacher) {
  Graph graph = for_forward_use(loss_graph(model, shape, spec, /*is_training=*/false), model, spec, weights);
  return finished(with_any_teacher(std::move(graph), shape, spec, teacher), spec, /*keeps_states=*/false);
}

Graph build_reference(const Model& model, BatchShape shape, const JobSpec& spec) {
  Graph graph =
      for_forward_use(loss_graph(model, shape, spec, /*is_training=*/false), model, spec, WeightsAre::in_training);
  graph.results.clear();
  return finished(as_reference(std::move(graph)), spec, /*keeps_states=*/false);
}

Graph build_rollout_pass(const Model& model, const RolloutShape& shape, int pass, const JobSpec& spec,
                         WeightsAre weights) {
  Graph graph;
  add_rollout_pass(Scope(graph, /*is_training=*/false), model, shape, pass);
  return finished_forward(adapted(std::move(graph), model, {}, spec, /*is_training=*/false), model, spec, weights);
}

std::vector<Graph> build_prediction(const Model& model, BatchShape shape, const JobSpec& spec, WeightsAre weights) {
  std::vector<Graph> graphs;
  for (const auto& add_pass : task_in(spec).passes) {
    Graph graph;
    add_pass(Scope(graph, /*is_training=*/false), model, shape);
    graphs.push_back(
        finished_forward(adapted(std::move(graph), model, shape, spec, /*is_training=*/false), model, spec, weights));
  }
  return graphs;
}

BatchShape batch_shape_of(const Graph& step) {
  BatchShape found{.rows = 1, .length = 1};
  for (const ValueInfo& value : step.values) {
    const Shape& shape = value.type.shape;
    if (shape.size() >= 2 && shape[0].name == kBatchDim && shape[1].name == kSequenceDim)
      return {shape[0].size, shape[1].size};
    if (has_dim(shape, kBatchDim)) found.rows = dim_named(shape, kBatchDim).size;
  }
  return found;
}

std::vector<double> flops_of_blocks(const Graph& step) {
  std::vector<double> flops(step.blocks.size());
  for (const Node& node : step.nodes) {
    if (node.op.has_flops() && node.site.phase != Phase::update)
      flops[node.site.block] += node.op.flops(step.signature(node));
  }
  return flops;
}

}  // namespace redco
