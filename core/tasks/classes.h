// What the tasks with classes share.
#pragma once

#include "core/data/examples/columns.h"
#include "core/tasks/task.h"

namespace redco {

// The softmax of one place's logits.
std::vector<float> probabilities_of(std::span<const float> logits);
int32_t best_class(std::span<const float> scores);

// The rest is for a class for each example, from a head on one of its tokens: a decoder's last, or else the first.

inline Field example_class_field() { return {"label", FieldType::class_id, Per::example}; }

// Where that token is, and the targets.
std::vector<BatchInput> pooled_class_fields(Field labels = example_class_field());

// Outside training these also output the logits as their scores.
Value pooled_logits(const Scope& root, const Model& model, Value hidden, BatchShape shape);
Value pooled_class_loss(const Scope& root, const Model& model, Value hidden, BatchShape shape);

// A text or two, or their ids, with one of these columns. `evidence` is that of the first; the others have less.
Columns labelled_text_columns(Reading reading, Column label, Column labels, Evidence evidence);
Example encode_text_query(const MatchedRecord& record, ExampleEncoder& encoder);

// Adds to a task that has its inputs a prediction, which `scores_of` makes of one example's logits.
Task with_pooled_prediction(Task task, std::vector<float> (*scores_of)(std::span<const float> logits));

// Adds transformers' head for a text's class, and that prediction.
Task with_text_head(Task task, std::vector<float> (*scores_of)(std::span<const float> logits));

// A `scores_of` and an `answer` for a head with one output.
std::vector<float> plain_scores(std::span<const float> logits);
Datum::Map answer_with_score(const Query& query, const Prediction& prediction, const Spelling& spelling);

// Adds the measures, the prediction and the printing to a task that has all else.
Task with_example_classes(Task task);

}  // namespace redco
