// Direct preference optimization (Rafailov and others, 2023), as TRL has it. It predicts as causal_lm does.
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/inputs.h"
#include "core/tasks/preferences.h"

namespace redco {
namespace dpo {
namespace {

constexpr const char* kReferenceInput = "reference_logps";

Columns columns(const DatasetOptions& options, Reading reading) {
  return reading == Reading::examples ? preference_columns(Evidence::strong)
                                      : task_of(TaskKind::causal_lm).data.columns(options, reading);
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  return only(encode_pair(record, encoder));
}

// A row has none while they are being taken.
void fill_reference(const InputSlot& slot) {
  if (!slot.row.extra_fields.empty()) std::ranges::copy(slot.row.extra_fields.back(), slot.values.begin());
}

std::vector<BatchInput> inputs(const Collation& collation) {
  std::vector<BatchInput> all = task_of(TaskKind::causal_lm).inputs(collation);
  all.push_back({{kReferenceInput, FieldType::real, Per::example}, fill_reference});
  return all;
}

// For each example.
struct Answers {
  Value logps, lengths;
};

// The head runs in chunks like any other. The loss needs these sums, so its gradient makes the logits a second time.
Answers score_answers(const Scope& root, const Model& model, BatchShape shape) {
  Graph& graph = root.graph();
  const Value hidden = head_tokens(run_body(root, model, shape), shape);
  const Value segments = head_tokens(input(graph, kSegmentsInput, {DType::i32, main_stack(shape).grid()}), shape);
  graph.begin_block("lm_head", Block::Kind::loss);
  const Value targets = input(graph, kTargetsInput, {DType::i32, segments.shape()});
  const Value losses = cross_entropy(model.logits(root, hidden), targets);
  const Shape examples = examples_of(shape);
  const TensorType terms{DType::f32, concat(segments.shape(), {examples[1]})};
  const Expr counts = equal(segments, iota(graph, examples[1]) + 1) * less_equal(0, targets);
  return {sum_to(pointwise(graph, where(counts, -losses, 0), terms), examples),
          sum_to(pointwise(graph, to_real(counts), terms), examples)};
}

Value loss(const Scope& root, const Model& model, BatchShape shape, const JobSpec& spec) {
  constexpr double kUsualBeta = 0.1;
  Graph& graph = root.graph();
  shape.packed = true;
  const auto [logps, lengths] = score_answers(root.without_dropout(), model, shape);
  if (!root.is_training()) output(kScoresOutput, logps);
  const double beta = spec.beta.value_or(kUsualBeta);
  const Value ratios = logps - input(graph, kReferenceInput, {DType::f32, examples_of(shape)});
  const Value lead = lead_over_rejected(ratios);

  const auto report = [&](const char* name, const Expr& x, Side side) {
    graph.results.push_back({name, mean_of_pairs(graph, shape, x, side).id});
  };
  report("rewards/chosen", beta * ratios, Side::chosen);
  report("rewards/rejected", beta * ratios, Side::rejected);
  report("rewards/accuracies", to_real(less(0, lead)), Side::chosen);
  report("rewards/margins", beta * lead, Side::chosen);
  report("logps/chosen", logps, Side::chosen);
  report("logps/rejected", logps, Side::rejected);
  if (spec.loss_type != PreferenceLoss::ipo) return mean_of_pairs(graph, shape, logistic_loss(beta * lead));
  const Expr miss = lead_over_rejected(ratios / maximum(lengths, 1)) - 1 / (2 * beta);
  return mean_of_pairs(graph, shape, miss * miss);
}

std::vector<Question> chosen_question(const Row& row) {
  const size_t length = row.range_of(0).second;
  return task_of(TaskKind::causal_lm).questions({row.input_ids.first(length), row.labels.first(length)});
}

}  // namespace
}  // namespace dpo

Task dpo_task() {
  Task task = causal_lm_task();
  task.data.is_default = false;
  task.data.texts = 2;
  task.data.columns = dpo::columns;
  task.data.encode = dpo::encode;
  task.data.finish_passage = nullptr;
  task.inputs = dpo::inputs;
  task.loss = nullptr;
  task.loss_by_spec = dpo::loss;
  task.has_reference = true;
  task.usual_rate = 1e-6;
  task.usual_lora_rate = 1e-5;
  task.measure = nullptr;
  task.questions = dpo::chosen_question;
  task.legend = "The chosen answer and then the rejected one are";
  return task;
}

}  // namespace redco
