#include "core/tasks/classes.h"

#include <algorithm>
#include <cmath>

#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace {

constexpr const char* kFirstPlacesInput = "first_places";
constexpr const char* kLastPlacesInput = "last_places";

void fill_first_places(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example)
    slot.values[example] = slot.row.range_of(example).first;
}

void fill_last_places(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    slot.values[example] = slot.row.range_of(example).second - 1;
  }
}

// Of the examples that have a token at these places.
Value mean_of_examples(Value hidden, Value places) {
  Graph& graph = *hidden.graph;
  const Shape examples = places.shape();
  const Shape grid = without(hidden.shape(), {hidden.shape().back()});
  const Value segments = input(graph, kSegmentsInput, {DType::i32, grid});
  const Value numbers = gather(segments, kSequenceDim, places);
  const Value is_own = pointwise(graph, equal(numbers, segments), {DType::f32, concat(examples, {grid[1]})});
  const Value sums = contract(is_own, hidden, concat(examples, {hidden.shape().back()}));
  return sums / maximum(sum_to(is_own, examples), 1);
}

void tally_classes(const Batch& batch, BatchShape shape, std::span<const float> scores, Tally& tally) {
  const HostTensor& targets = batch.inputs.at(kTargetsInput);
  for (size_t index = 0; index < targets.size(); ++index) {
    if (targets[index] == kIgnoredLabel) continue;
    tally.predicted.push_back(best_class(scores.subspan(index * shape.classes, shape.classes)));
    tally.truth.push_back(targets[index]);
  }
}

Measures measure_classes(double /*loss*/, const Tally& tally, std::span<const std::string> /*class_names*/) {
  return {{"eval_accuracy", accuracy(tally.predicted, tally.truth)},
          {"eval_macro_f1", macro_f1(tally.predicted, tally.truth)}};
}

Datum::Map answer_with_class(const Query& /*query*/, const Prediction& prediction, const Spelling& spelling) {
  // Classes of one name share a score.
  std::map<std::string_view, float> totals;
  for (size_t id = 0; id < prediction.scores.size(); ++id) totals[spelling.class_names[id]] += prediction.scores[id];
  Datum::Map by_name;
  for (const std::string& name : spelling.class_names) {
    if (const auto total = totals.extract(name)) by_name.push_back({name, {double{total.mapped()}}});
  }
  return {{"prediction", spelling.label_of(best_class(prediction.scores))}, {"scores", {std::move(by_name)}}};
}

std::string show_with_class(const Row& row, int64_t number, const Spelling& spelling) {
  return fmt::format("{}{}{}{}\n", show_input(row, number, spelling), kOpenMark, spelling.class_names[row.labels[0]],
                     kCloseMark);
}

}  // namespace

std::vector<float> probabilities_of(std::span<const float> logits) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  std::vector<float> probabilities;
  for (const float logit : logits) probabilities.push_back(static_cast<float>(std::exp(logit - highest) / total));
  return probabilities;
}

int32_t best_class(std::span<const float> scores) {
  return static_cast<int32_t>(std::ranges::max_element(scores) - scores.begin());
}

std::vector<BatchInput> pooled_class_fields(Field labels) {
  return {{{kFirstPlacesInput, FieldType::token_index, Per::example}, fill_first_places},
          {{kLastPlacesInput, FieldType::token_index, Per::example}, fill_last_places},
          targets_field(std::move(labels))};
}

Value pooled_logits(const Scope& root, const Model& model, Value hidden, BatchShape shape) {
  Graph& graph = root.graph();
  graph.begin_block("pooling", Block::Kind::output);
  const char* places = model.kind == ModelKind::decoder ? kLastPlacesInput : kFirstPlacesInput;
  Shape examples{hidden.shape()[0]};
  if (shape.packed) examples.push_back({"example", shape.examples_in_row()});
  const Value tokens = input(graph, places, {DType::i32, examples});
  const Value pooled = model.pools_mean ? mean_of_examples(hidden, tokens) : lookup(hidden, tokens);
  graph.begin_block("classifier", Block::Kind::loss);
  const Value logits = model.classify(root, pooled, {"class", shape.classes});
  if (!root.is_training()) output(kScoresOutput, logits);
  return logits;
}

Value pooled_class_loss(const Scope& root, const Model& model, Value hidden, BatchShape shape) {
  return mean_loss(pooled_logits(root, model, hidden, shape));
}

Columns labelled_text_columns(Reading reading, Column label, Column labels, Evidence evidence) {
  const std::vector<Column> beside_ids{"attention_mask", "token_type_ids"};
  if (reading == Reading::queries) {
    return {.forms = {{Form::token_ids, {"input_ids"}, {}, beside_ids}, {Form::text, {"text"}, {}, {"text_pair"}}},
            .wanted = "'text' or 'input_ids'",
            .advise = advise_input};
  }
  // Other tasks have `labels` too.
  return {.forms = {{Form::token_ids, {"input_ids"}, {label}, beside_ids, {}, evidence},
                    {Form::token_ids, {"input_ids"}, {labels}, beside_ids, {}, Evidence::none},
                    {Form::text, {"text"}, {label}, {"text_pair"}, {}, evidence},
                    {Form::text, {"text"}, {labels}, {"text_pair"}, {}, std::min(evidence, Evidence::weak)}},
          .wanted = evidence == Evidence::none ? "'label' with 'text' or 'input_ids'"
                                               : "'label' with 'text' or 'input_ids', which classification needs",
          .usual = "'text' and 'label'",
          .advise = advise_input_and_class};
}

Example encode_text_query(const MatchedRecord& record, ExampleEncoder& encoder) { return encoder.encode_input(record); }

Task with_pooled_prediction(Task task, std::vector<float> (*scores_of)(std::span<const float> logits)) {
  // It predicts with the graph of its loss, of which only the scores are then computed.
  if (task.passes.empty()) task.passes = {task.loss};
  task.predict = [inputs = task.inputs, scores_of](std::span<const Row> rows, const Collation& collation,
                                                   const RunPass& run) {
    Batch batch;
    add_inputs(batch, inputs(collation), rows, collation);
    const std::vector<float> scores = run(0, batch);
    const int64_t classes = collation.shape.classes;
    std::vector<Prediction> predictions;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      predictions.push_back({.scores = scores_of(std::span(scores).subspan(row * classes, classes))});
    }
    return predictions;
  };
  return task;
}

Task with_text_head(Task task, std::vector<float> (*scores_of)(std::span<const float> logits)) {
  task.class_ending = "ForSequenceClassification";
  task.peft_type = "SEQ_CLS";
  task.has_head = [](const Model& model) { return model.classify != nullptr; };
  return with_pooled_prediction(std::move(task), scores_of);
}

std::vector<float> plain_scores(std::span<const float> logits) { return {logits.begin(), logits.end()}; }

Datum::Map answer_with_score(const Query& /*query*/, const Prediction& prediction, const Spelling& /*spelling*/) {
  return {{"prediction", {double{prediction.scores[0]}}}};
}

Task with_example_classes(Task task) {
  task.tally = tally_classes;
  task.measure = measure_classes;
  task.answer = answer_with_class;
  task.show = show_with_class;
  task.legend = "The class is";
  return with_pooled_prediction(std::move(task), probabilities_of);
}

}  // namespace redco
