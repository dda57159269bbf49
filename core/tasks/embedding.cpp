// A vector for each text, learned by sentence-transformers' in-batch negatives: each anchor should be nearer to its own
// positive than to any other positive or negative of the whole batch.
#include "core/base/text.h"
#include "core/data/examples/encoder.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/classes.h"
#include "core/tasks/collate.h"
#include "core/tasks/inputs.h"
#include "core/tasks/preferences.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace embedding {
namespace {

constexpr const char* kIsPooledInput = "is_pooled";
constexpr const char* kIsCandidateInput = "is_candidate";
constexpr double kScale = 20;  // of the cosines
constexpr std::array kTextColumns{"anchor", "positive", "negative"};

// Only the anchor has one, so the loss is the mean over the anchors.
Field label_field() { return {"is_anchor", FieldType::integer, Per::example}; }

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  if (reading == Reading::queries)
    return {.forms = {{Form::text, {"text"}}, {Form::text, {spelling_of("text", "anchor")}}}, .wanted = "'text'"};
  return {.forms = {{Form::other, {"anchor"}, {"positive"}, {"negative"}, {}, Evidence::strong}},
          .wanted = "'anchor' and 'positive'",
          .usual = "'anchor' and 'positive'"};
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example;
  for (const std::string_view name : kTextColumns) {
    const Datum::Member* column = name == "negative" ? record.find(name) : &record.at(name);
    if (column == nullptr) continue;
    const std::string text = text_in(*column, record.place);
    if (trimmed(text).empty())
      fail_at(record.place, fmt::format("'{}' is empty; fill it in, or remove the record", column->name));
    Example& own = name == "anchor" ? example : example.later_texts.emplace_back();
    own = {.input = encoder.encode_framed(text),
           .labels = FramedText{{name == "anchor" ? 1 : kIgnoredLabel}},
           .place = record.place};
    encoder.check_tokenized(own.input.joined(), record.place);
  }
  return only(std::move(example));
}

void fill_pooled(const InputSlot& slot) {
  const std::string& mode = slot.collation.pooling_mode;
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    const auto [begin, end] = slot.row.range_of(example);
    std::fill(slot.values.begin() + (mode == "lasttoken" ? end - 1 : begin),
              slot.values.begin() + (mode == "cls" ? begin + 1 : end), 1);
  }
}

void fill_candidates(const InputSlot& slot) { std::ranges::fill(slot.values.subspan(1), 1); }

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  return token_fields_and({{{kIsPooledInput, FieldType::integer}, fill_pooled},
                           {{kIsCandidateInput, FieldType::integer, Per::example}, fill_candidates},
                           targets_field(label_field())});
}

// Of unit length, so a sum of tokens is as good as their mean. Padding has zeros.
Value vectors(const Scope& root, const Model& model, BatchShape shape) {
  Graph& graph = root.graph();
  const Value hidden = run_body(root, model, shape);
  graph.begin_block("pooling", Block::Kind::output);
  const Shape examples = examples_of(shape);
  const TensorType tokens{DType::i32, main_stack(shape).grid()};
  const Expr is_own =
      equal(input(graph, kSegmentsInput, tokens), iota(graph, examples[1]) + 1) * input(graph, kIsPooledInput, tokens);
  const Value members = pointwise(graph, to_real(is_own), {DType::f32, concat(examples, {tokens.shape[1]})});
  const Value sums = contract(members, hidden, concat(examples, {hidden.shape().back()}));
  return sums / sqrt(maximum(sum_to(sums * sums, examples), 1e-24));
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  Graph& graph = root.graph();
  const Value own = vectors(root, model, shape);
  graph.begin_block("similarities", Block::Kind::loss);
  const Shape examples = examples_of(shape);
  const Shape others{{"other_row", examples[0].size}, {"other_example", examples[1].size}};
  const Shape pairs = concat(examples, others);
  const Value is_candidate = rename(input(graph, kIsCandidateInput, {DType::i32, examples}), examples, others);
  const Value cosines = contract(own, rename(own, examples, others), pairs);
  const Value logits = pointwise(graph, where(is_candidate, cosines * kScale, -1e4), {DType::f32, pairs});

  // An anchor's positive is the example after it in its row.
  const Expr is_positive = equal(iota(graph, others[0]), iota(graph, examples[0])) *
                           equal(iota(graph, others[1]), iota(graph, examples[1]) + 1);
  const Value positive = sum_to(pointwise(graph, where(is_positive, logits, 0), {DType::f32, pairs}), examples);
  const Value weights = input(graph, kLossWeightsInput, {DType::f32, examples});
  const Value rival =
      max_to(stop_gradient(pointwise(graph, where(is_positive, -1e4, logits), {DType::f32, pairs})), examples);
  graph.results.push_back({"accuracy", sum_to(weights * less(rival, positive), {}).id});
  // The logits are bounded, so their exponentials need no shift by the largest.
  return sum_to((log(sum_to(exp(logits), examples)) - positive) * weights, {});
}

void output_vectors(const Scope& root, const Model& model, BatchShape shape) {
  output(kScoresOutput, vectors(root, model, shape));
}

std::vector<Prediction> predict(std::span<const Row> rows, const Collation& collation, const RunPass& run) {
  Batch batch;
  add_inputs(batch, inputs(collation), rows, collation);
  const std::vector<float> all = run(0, batch);
  const int64_t width = std::ssize(all) / collation.shape.rows;
  std::vector<Prediction> predictions;
  for (int64_t row = 0; row < std::ssize(rows); ++row)
    predictions.push_back({.scores = plain_scores(std::span(all).subspan(row * width, width))});
  return predictions;
}

Datum::Map answer(const Query& /*query*/, const Prediction& prediction, const Spelling& /*spelling*/) {
  Datum::List vector;
  for (const float element : prediction.scores) vector.push_back({double{element}});
  return {{"prediction", {std::move(vector)}}};
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  std::string text = fmt::format("--- row {}: {}\n", number, counted(std::ssize(row.input_ids), "token"));
  for (int32_t example = 0; example < row.examples(); ++example) {
    const auto [begin, end] = row.range_of(example);
    const std::string own = spelling.text_of(row.input_ids.subspan(begin, end - begin));
    text += example == 1 ? fmt::format("{}{}{}\n", kOpenMark, own, kCloseMark) : own + "\n";
  }
  return text;
}

}  // namespace
}  // namespace embedding

Task embedding_task() {
  return {.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                   .labels = embedding::label_field(),
                   .texts = embedding::kTextColumns.size(),
                   .columns = embedding::columns,
                   .encode = embedding::encode,
                   .encode_query = encode_text_query},
          .class_ending = "Model",
          .peft_type = "FEATURE_EXTRACTION",
          .is_pretraining = true,
          .inputs = embedding::inputs,
          .loss = embedding::loss,
          .compares_rows = true,
          .passes = {embedding::output_vectors},
          .predict = embedding::predict,
          .answer = embedding::answer,
          .show = embedding::show,
          .legend = "The positive is"};
}

}  // namespace redco
