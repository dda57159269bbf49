// The part of a task's declaration that concerns data: its columns, how a record becomes an example, and its fields.
// The tasks are in core/tasks, and this folder knows none of them by name.
#pragma once

#include <algorithm>
#include <vector>

#include "core/data/field.h"
#include "core/data/model_kind.h"
#include "core/data/row.h"
#include "core/spec/spec.h"

namespace redco {

struct Columns;
struct DatasetOptions;
struct Example;
class ExampleEncoder;
struct MatchedRecord;
struct TextPassage;

// A query is a record to predict for, which needs no answer.
enum class Reading : uint8_t { examples, queries };

struct TaskData {
  TaskKind kind{};  // set by the list of tasks
  std::vector<ModelKind> models;
  bool is_default = false;  // for those models, where the columns speak for no other task

  // The fields of a Row.
  Field input{"input_ids"};
  Field labels{"labels"};
  std::vector<Field> extra_fields;

  // Each label is predicted from the tokens before it. So any stretch of text is an example, and rows may be packed.
  bool predicts_next_token = false;
  bool generates = false;  // its prediction is text, made a token at a time
  bool rolls_out = false;  // its rows are prompts, and it is trained on the model's own answers to them
  int64_t texts =
      1;  // the most in an example. They share a row, do not see each other, and each is fitted to max_length
  bool has_label_sets = false;  // an example has any number of classes, and its labels are a 0 or a 1 for each class

  Columns (*columns)(const DatasetOptions& options, Reading reading) = nullptr;
  // Most records give one example.
  std::vector<Example> (*encode)(const MatchedRecord& record, ExampleEncoder& encoder) = nullptr;
  Example (*encode_query)(const MatchedRecord& record, ExampleEncoder& encoder) = nullptr;
  // Completes the ids of a passage of plain text. A task without this needs a table.
  void (*finish_passage)(const TextPassage& passage, std::vector<int32_t>& ids, ExampleEncoder& encoder) = nullptr;

  bool suits(ModelKind model) const { return std::ranges::count(models, model) > 0; }
  bool reads_images() const { return input.type == FieldType::image; }
  bool reads_plain_text() const { return finish_passage != nullptr; }
  // Only a head as wide as the vocabulary costs enough to be spared the untrained tokens.
  bool has_wide_head() const { return labels.type == FieldType::token_id; }
  bool is_packable() const { return predicts_next_token && texts == 1 && !rolls_out; }
  bool has_classes() const { return labels.type == FieldType::class_id; }
  bool has_targets() const { return labels.per == Per::target_token; }  // a second sequence, with its own length

  // What a row counts as in the totals. An image counts as one token.
  int64_t count_tokens(const Row& row) const {
    return reads_images() || row.dense != nullptr
               ? 1
               : std::ssize(row.input_ids) + (has_targets() ? std::ssize(row.labels) : 0);
  }
};

}  // namespace redco
