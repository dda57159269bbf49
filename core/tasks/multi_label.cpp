// Giving a text any number of classes, each of which is decided by itself.
#include <cmath>

#include "core/base/text.h"
#include "core/data/examples/encoder.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace multi_label {
namespace {

Field label_field(int64_t classes) { return {"labels", FieldType::class_id, Per::example, classes}; }

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  return labelled_text_columns(reading, spelling_of(kLabelSetColumn, "label"), spelling_of(kLabelSetColumn, "labels"),
                               Evidence::none);
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example = encoder.encode_input(record);
  std::vector<int32_t> flags(encoder.classes().names().size());
  for (const int32_t id : encoder.classes().ids_of(record)) flags[id] = 1;
  example.labels = FramedText{std::move(flags)};
  return only(std::move(example));
}

std::vector<BatchInput> inputs(const Collation& collation) {
  return token_fields_and(pooled_class_fields(label_field(collation.shape.classes)));
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  const Value logits = pooled_logits(root, model, run_body(root, model, shape), shape);
  const Value flags = input(root.graph(), kTargetsInput, {DType::i32, logits.shape()});
  const Value weights = input(root.graph(), kLossWeightsInput, {DType::f32, logits.shape()});
  return sum_to(logistic_loss(where(equal(flags, 1), logits, -logits)) * weights, {});
}

void tally(const Batch& batch, BatchShape /*shape*/, std::span<const float> scores, Tally& tally) {
  const HostTensor& targets = batch.inputs.at(kTargetsInput);
  for (size_t index = 0; index < targets.size(); ++index) {
    if (targets[index] == kIgnoredLabel) continue;
    tally.predicted.push_back(scores[index] > 0 ? 1 : 0);
    tally.truth.push_back(targets[index]);
  }
}

// As scikit-learn has them. An example is right only if all its classes are.
Measures measure(double /*loss*/, const Tally& tally, std::span<const std::string> class_names) {
  const size_t classes = class_names.size();
  std::vector<double> matches(classes);
  std::vector<double> mentions(classes);
  double right = 0;
  for (size_t first = 0; first < tally.truth.size(); first += classes) {
    const std::span predicted = std::span(tally.predicted).subspan(first, classes);
    const std::span truth = std::span(tally.truth).subspan(first, classes);
    right += std::ranges::equal(predicted, truth) ? 1 : 0;
    for (size_t id = 0; id < classes; ++id) {
      matches[id] += predicted[id] * truth[id];
      mentions[id] += predicted[id] + truth[id];
    }
  }
  double all_matches = 0;
  double all_mentions = 0;
  double f1_sum = 0;
  for (size_t id = 0; id < classes; ++id) {
    all_matches += matches[id];
    all_mentions += mentions[id];
    f1_sum += 2 * matches[id] / std::max(mentions[id], 1.0);
  }
  return {{"eval_accuracy", right * static_cast<double>(classes) / static_cast<double>(tally.truth.size())},
          {"eval_micro_f1", 2 * all_matches / std::max(all_mentions, 1.0)},
          {"eval_macro_f1", f1_sum / static_cast<double>(classes)}};
}

std::vector<float> probabilities(std::span<const float> logits) {
  std::vector<float> all;
  for (const float logit : logits) all.push_back(1 / (1 + std::exp(-logit)));
  return all;
}

Datum::Map answer(const Query& /*query*/, const Prediction& prediction, const Spelling& spelling) {
  Datum::List chosen;
  Datum::Map by_name;
  for (int64_t id = 0; id < std::ssize(prediction.scores); ++id) {
    if (prediction.scores[id] > 0.5) chosen.push_back(spelling.label_of(id));
    by_name.push_back({spelling.class_names[id], {double{prediction.scores[id]}}});
  }
  return {{"prediction", {std::move(chosen)}}, {"scores", {std::move(by_name)}}};
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  std::vector<std::string> names;
  for (size_t id = 0; id < row.labels.size(); ++id) {
    if (row.labels[id] == 1) names.push_back(spelling.class_names[id]);
  }
  return fmt::format("{}{}{}{}\n", show_input(row, number, spelling), kOpenMark, join(names, ", "), kCloseMark);
}

}  // namespace
}  // namespace multi_label

Task multi_label_task() {
  return with_text_head({.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                                  .labels = multi_label::label_field(1),
                                  .has_label_sets = true,
                                  .columns = multi_label::columns,
                                  .encode = multi_label::encode,
                                  .encode_query = encode_text_query},
                         .problem_type = "multi_label_classification",
                         .inputs = multi_label::inputs,
                         .loss = multi_label::loss,
                         .tally = multi_label::tally,
                         .measure = multi_label::measure,
                         .answer = multi_label::answer,
                         .show = multi_label::show,
                         .legend = "The classes are"},
                        multi_label::probabilities);
}

}  // namespace redco
