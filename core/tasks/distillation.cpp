// Distillation: a student learns a frozen teacher's distribution at each token that causal_lm would train. The loss is
// the generalised Jensen-Shannon divergence (Agarwal and others, 2024), as TRL has it.
#include "core/tasks/distillation.h"

#include <cmath>

#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace distillation {
namespace {

// Only a `teacher` asks for this task.
Columns columns(const DatasetOptions& options, Reading reading) {
  Columns all = task_of(TaskKind::causal_lm).data.columns(options, reading);
  for (ColumnForm& form : all.forms) form.evidence = Evidence::none;
  return all;
}

Expr log_probabilities(Value logits, const Shape& tokens, double temperature) {
  const Expr shifted = (logits - stop_gradient(max_to(logits, tokens))) / temperature;
  return shifted - Value(log(sum_to(exp(shifted), tokens)));
}

// Of each token of the vocabulary, to the divergence.
Expr term_of(const Expr& student, const Expr& teacher, double beta) {
  if (beta == 0) return exp(teacher) * (teacher - student);
  if (beta == 1) return exp(student) * (student - teacher);
  const Value of_student = student;
  const Value of_teacher = teacher;
  const Value mixture =
      of_student + std::log1p(-beta) + logistic_loss(of_student - of_teacher + std::log(1 / beta - 1));
  return beta * exp(of_teacher) * (of_teacher - mixture) + (1 - beta) * exp(of_student) * (of_student - mixture);
}

// Both heads lie in the loss's block, and so run in chunks.
Value loss(const Scope& root, const Model& model, BatchShape shape, const JobSpec& spec) {
  Graph& graph = root.graph();
  const Value hidden = head_tokens(run_body(root, model, shape), shape);
  graph.begin_block("lm_head", Block::Kind::loss);
  const Value logits = shared_logits(model.logits(root, hidden), spec.teacher);
  const Shape tokens = without(logits.shape(), {logits.shape().back()});
  const double temperature = spec.teacher.temperature.value_or(1);
  const Expr student = log_probabilities(logits, tokens, temperature);
  const Expr teacher = log_probabilities(input(graph, kTeacherLogitsInput, logits.type()), tokens, temperature);
  const Value divergences = sum_to(term_of(student, teacher, spec.beta.value_or(0)), tokens);
  return sum_to(divergences * input(graph, kLossWeightsInput, {DType::f32, tokens}), {});
}

}  // namespace
}  // namespace distillation

Value shared_logits(Value logits, const TeacherSpec& teacher) {
  const int64_t shared = teacher.shared_vocab_size;
  return shared == 0 || shared == logits.shape().back().size ? logits : slice(logits, kVocabDim, 0, shared);
}

Task distillation_task() {
  Task task = causal_lm_task();
  task.data.is_default = false;
  task.data.columns = distillation::columns;
  task.loss = nullptr;
  task.loss_by_spec = distillation::loss;
  task.measure = nullptr;
  return task;
}

}  // namespace redco
