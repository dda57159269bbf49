// Giving a text, or a pair of texts, a number.
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "core/data/examples/encoder.h"
#include "core/ir/ops/sources.h"
#include "core/spec/yaml.h"
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace regression {
namespace {

Field label_field() { return {"label", FieldType::real, Per::example}; }

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  return labelled_text_columns(reading, "label", spelling_of("label", "labels"), Evidence::none);
}

// A spreadsheet may write 0,5. Before three digits, a comma could as well mark thousands.
std::optional<double> number_in(const Datum& datum) {
  if (const auto* whole = datum.as<int64_t>()) return static_cast<double>(*whole);
  if (const auto* real = datum.as<double>()) return *real;
  if (datum.as<std::string>() == nullptr) return std::nullopt;
  std::string cell(trimmed(*datum.as<std::string>()));
  const size_t comma = cell.find(',');
  if (comma != kNowhere && (cell.size() - comma != 4 || cell.starts_with("0,") || cell.starts_with("-0,")))
    cell[comma] = '.';
  return parse_number(cell);
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  const Datum::Member& column = record.at("label");
  const auto label = static_cast<float>(number_in(column.datum).value_or(NAN));
  if (!std::isfinite(label)) {
    const auto* cell = column.datum.as<std::string>();
    fail_at(record.place,
            fmt::format(
                "'{}' is {}, and regression needs a finite number, such as 1234.5; correct it, or remove the record",
                column.name, cell != nullptr ? fmt::format("'{:.40}'", *cell) : std::string(kind_of(column.datum))));
  }
  Example example = encoder.encode_input(record);
  example.labels = FramedText{{word_of(label)}};
  return only(std::move(example));
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  return token_fields_and(pooled_class_fields(label_field()));
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  const Value logits = pooled_logits(root, model, run_body(root, model, shape), shape);
  const Shape examples = without(logits.shape(), {logits.shape().back()});
  const Value weights = input(root.graph(), kLossWeightsInput, {DType::f32, examples});
  // As a float, the padding is a NaN.
  const Value labels = where(less(0, weights), input(root.graph(), kTargetsInput, {DType::f32, examples}), 0);
  return sum_to((logits - labels) * (logits - labels) * weights, {});
}

void tally(const Batch& batch, BatchShape /*shape*/, std::span<const float> scores, Tally& tally) {
  const HostTensor& targets = batch.inputs.at(kTargetsInput);
  for (size_t index = 0; index < targets.size(); ++index) {
    if (targets[index] == kIgnoredLabel) continue;
    tally.predicted.push_back(word_of(scores[index]));
    tally.truth.push_back(targets[index]);
  }
}

std::vector<double> numbers_of(std::span<const int32_t> words) {
  std::vector<double> numbers;
  for (const int32_t word : words) numbers.push_back(std::bit_cast<float>(word));
  return numbers;
}

Measures measure(double /*loss*/, const Tally& tally, std::span<const std::string> /*class_names*/) {
  const std::vector<double> predicted = numbers_of(tally.predicted);
  const std::vector<double> truth = numbers_of(tally.truth);
  const double errors = std::inner_product(predicted.begin(), predicted.end(), truth.begin(), 0.0, std::plus{},
                                           [](double a, double b) { return std::abs(a - b); });
  return {{"eval_mae", errors / static_cast<double>(truth.size())},
          {"eval_pearson", pearson(predicted, truth)},
          {"eval_spearman", spearman(predicted, truth)}};
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  return fmt::format("{}{}{}{}\n", show_input(row, number, spelling), kOpenMark, std::bit_cast<float>(row.labels[0]),
                     kCloseMark);
}

}  // namespace
}  // namespace regression

Task regression_task() {
  return with_text_head({.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                                  .labels = regression::label_field(),
                                  .columns = regression::columns,
                                  .encode = regression::encode,
                                  .encode_query = encode_text_query},
                         .problem_type = "regression",
                         .inputs = regression::inputs,
                         .loss = regression::loss,
                         .tally = regression::tally,
                         .measure = regression::measure,
                         .answer = answer_with_score,
                         .show = regression::show,
                         .legend = "The number is"},
                        plain_scores);
}

}  // namespace redco
