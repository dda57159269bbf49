// A reward model: a head that scores a chosen answer above a rejected one, by Bradley and Terry's loss, as TRL has it.
#include "core/base/text.h"
#include "core/ir/ops/movement.h"
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"
#include "core/tasks/preferences.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace reward {
namespace {

Field label_field() { return {"is_chosen", FieldType::integer, Per::example}; }

// What is scored is a whole text with its answer, as causal_lm would train on it.
Columns columns(const DatasetOptions& options, Reading reading) {
  if (reading == Reading::examples) return preference_columns(Evidence::none);
  Columns whole = task_of(TaskKind::causal_lm).data.columns(options, Reading::examples);
  std::erase_if(whole.forms, [](const ColumnForm& form) { return !form.refusal.empty(); });
  return whole;
}

// The score is read at a text's end, so one that is cut would be judged without it.
std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example pair = encode_pair(record, encoder);
  if (pair.later_texts.empty()) return only(std::move(pair));
  pair.labels = FramedText{{1}};
  pair.later_texts[0].labels = FramedText{{0}};
  pair.overlong_default = OverlongRule::drop;
  return only(std::move(pair));
}

Example encode_query(const MatchedRecord& record, ExampleEncoder& encoder) {
  const std::vector<Example> examples = task_of(TaskKind::causal_lm).data.encode(record, encoder);
  return {.input = examples.empty() ? FramedText{} : examples.back().input, .place = record.place};
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  return token_fields_and(pooled_class_fields(label_field()));
}

Value scores(const Scope& root, const Model& model, BatchShape shape) {
  return pooled_logits(root, model, run_body(root, model, shape), shape);
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  Graph& graph = root.graph();
  shape.packed = true;
  const Value lead =
      lead_over_rejected(sum_to(cast(scores(root.without_dropout(), model, shape), DType::f32), examples_of(shape)));
  graph.results.push_back({"accuracy", mean_of_pairs(graph, shape, to_real(less(0, lead))).id});
  graph.results.push_back({"margin", mean_of_pairs(graph, shape, lead).id});
  return mean_of_pairs(graph, shape, logistic_loss(lead));
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  const size_t middle = row.range_of(0).second;
  return fmt::format("--- row {}: {}\n{}{}{}\n--- rejected\n{}\n", number, counted(std::ssize(row.input_ids), "token"),
                     kOpenMark, spelling.text_of(row.input_ids.first(middle)), kCloseMark,
                     spelling.text_of(row.input_ids.subspan(middle)));
}

}  // namespace
}  // namespace reward

Task reward_task() {
  return with_text_head({.data = {.models = {ModelKind::decoder},
                                  .labels = reward::label_field(),
                                  .texts = 2,
                                  .columns = reward::columns,
                                  .encode = reward::encode,
                                  .encode_query = reward::encode_query},
                         .inputs = reward::inputs,
                         .loss = reward::loss,
                         .passes = {reward::scores},
                         .answer = answer_with_score,
                         .show = reward::show,
                         .legend = "The chosen text is"},
                        plain_scores);
}

}  // namespace redco
