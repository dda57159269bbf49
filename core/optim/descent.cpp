// SGD and Adagrad as torch.optim has them, with weight decay as a part of the gradient. Where a row with no gradient
// stays as it is, a large table's update costs only the rows that were read.
#include <cmath>

#include "core/ir/ops/expression.h"
#include "core/ir/ops/fused/sparse_update.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/optim/optimizer.h"
#include "core/spec/task_kind.h"

namespace redco {

std::optional<SparseGradient> as_sparse(const Trained& trained, const JobSpec& spec) {
  Graph& graph = *trained.parameter.graph;
  const bool leaves_rows =
      (spec.optim == OptimizerKind::adagrad || (spec.optim == OptimizerKind::sgd && spec.momentum.value_or(0) == 0)) &&
      spec.weight_decay == 0 && !spec.has_bf16_weights;
  const Node maker = graph.producer(trained.gradient.id);
  if (!leaves_rows || spec.task != TaskKind::module || !maker.op.is<Scatter>()) return std::nullopt;
  const Shape table = trained.parameter.shape();
  const Value terms = graph.value(maker.inputs[0]);
  Value ids = graph.value(maker.inputs[1]);
  if (has_dim(terms.shape(), table[0].name) || !shared(ids.shape(), table).empty() || !has_dim(ids.shape(), kBatchDim))
    return std::nullopt;
  // It goes by a whole batch, so that a short one is updated in the same way.
  const int64_t count = element_count(ids.shape());
  if (count / dim_named(ids.shape(), kBatchDim).size * spec.global_batch_size >= table[0].size) return std::nullopt;

  if (const int64_t frozen_row = maker.op.get<Scatter>().frozen_row; frozen_row >= 0)
    ids = where(equal(ids, frozen_row), -1, ids);
  const Dim slot{"slot", count};
  const std::vector<Value> found =
      graph.add_node(DistinctIds{table[0].size}, {ids}, {ids.type(), {DType::i32, {slot}}});
  return SparseGradient{scatter(terms, concat({slot}, without(table, {table[0]})), slot.name, found[0]), found[1]};
}

void add_descent(const Trained& trained, const std::optional<SparseGradient>& sparse, const StepScalars& scalars,
                 const JobSpec& spec) {
  Graph& graph = *trained.parameter.graph;
  const bool is_adagrad = spec.optim == OptimizerKind::adagrad;
  if (!is_adagrad && spec.momentum.value_or(0) == 0 && !sparse)
    return add_update(trained, Update::Rule::sgd, scalars, spec);
  const auto add_state = [&] {
    return state(graph, {trained.info.name + (is_adagrad ? "/sums" : "/momentum"), StateKind::optimizer},
                 trained.parameter.shape());
  };
  if (sparse) {
    graph.add_node(SparseUpdate{},
                   {scalars.learning_rate, scalars.gradient_factor, sparse->rows, sparse->ids, trained.parameter,
                    is_adagrad ? add_state() : Value{}},
                   {});
    return;
  }
  Expr gradient = trained.gradient * scalars.gradient_factor;
  if (trained.info.decays && spec.weight_decay > 0) gradient = gradient + spec.weight_decay * trained.parameter;
  const Expr is_applied = equal(scalars.gradient_factor, scalars.gradient_factor);
  const Value held = add_state();
  const Value next =
      where(is_applied, is_adagrad ? held + gradient * gradient : spec.momentum.value_or(0) * held + gradient, held);
  Trained step = trained;
  step.gradient = is_adagrad ? Value(gradient / (sqrt(next) + SparseUpdate::kAdagradEpsilon)) : next;
  step.info.decays = false;
  assign(held, next);
  add_update(step, Update::Rule::sgd, {where(is_applied, 1.0, NAN), scalars.learning_rate, scalars.step}, spec);
}

}  // namespace redco
