// What a model can be trained to do. Each task declares all of itself in one file, NAME.cpp, and has one line in
// core/spec/task_list.inc. The rest of redco reads these declarations, and never asks which task it has.
#pragma once

#include "core/data/image/image.h"
#include "core/data/task_data.h"
#include "core/models/model.h"
#include "core/spec/task_kind.h"
#include "core/tasks/batch.h"
#include "core/tasks/decoding.h"
#include "core/tasks/metrics.h"
#include "core/text/datum.h"

namespace redco {

struct Query;
struct Spelling;

// The output that predictions are made from.
constexpr const char* kScoresOutput = "scores";

// What it takes, beside the rows, to make a batch.
struct Collation {
  BatchShape shape;
  // As in Model.
  int32_t first_position = 0;
  int32_t start_token = 0;
  int32_t padding_token = 0;
  int64_t max_positions = 0;
  int64_t vocab_size = 0;
  ImageGeometry image;

  ImageRecipe image_recipe;
  std::string pooling_mode;  // for an embedding, as sentence-transformers names it
  std::optional<int32_t> mask_token;
  std::vector<int32_t> special_tokens;  // in rising order
  DecodingRules decoding;
  // May be empty. With one beam, it hears the first row's new tokens whenever they have grown.
  std::function<void(std::span<const int32_t>)> on_tokens;
  uint64_t seed = 0;
  bool is_for_training = false;
  int64_t rows_before = 0;           // that the run has seen
  std::vector<int64_t> row_numbers;  // within the run, if the rows do not follow each other from there

  int64_t number_of(int64_t row) const { return row_numbers.empty() ? rows_before + row : row_numbers[row]; }
};

// One row's stretch of one input of a batch.
struct InputSlot {
  const Row& row;
  const Collation& collation;
  int64_t number;             // of the row within the run; with the seed, it gives the row its own random draws
  std::span<int32_t> values;  // just as many as the row has, and filled with the field's padding
};

// An input of the graph, and how a row fills it. Padding and packing follow from the field; see collate.h.
struct BatchInput {
  Field field;
  std::function<void(const InputSlot& slot)> fill;
  bool is_slow = false;  // enough that the rows are filled on several threads
};

// What an evaluation gathers from its batches, in whatever form the task's measures need.
struct Tally {
  std::vector<int32_t> predicted;
  std::vector<int32_t> truth;
};

// What the model is given, and what it should then generate.
struct Question {
  Row prompt;
  std::span<const int32_t> answer;
};

struct Prediction {
  std::vector<int32_t> tokens;  // ids, of tokens or of classes
  std::vector<float> scores;    // probabilities
};

// Runs one of a task's prediction passes, and returns its scores.
using RunPass = std::function<std::vector<float>(int pass, const Batch& batch)>;

struct Task {
  TaskData data;

  // The head.
  std::string_view class_ending;                   // of transformers' class, after the model's family
  std::string_view peft_type;                      // an adapter's `task_type`; empty if PEFT has none
  bool (*has_head)(const Model& model) = nullptr;  // null if every model of the data's kinds has it
  std::string_view problem_type;                   // in the config, where it tells tasks with the same head apart
  bool is_pretraining = false;                     // so a model saved for it is by default trained for another task

  // Training. One input is kTargetsInput, and the loss is the mean over those of its values that are not ignored.
  std::function<std::vector<BatchInput>(const Collation& collation)> inputs;
  Value (*loss)(const Scope& root, const Model& model, BatchShape shape) = nullptr;
  // In the place of that, for a loss that has settings. Either may add results, which are means over the rows.
  Value (*loss_by_spec)(const Scope& root, const Model& model, BatchShape shape, const JobSpec& spec) = nullptr;
  // The last of a row's extra fields is what the evaluation's graph gave as its scores, before any training.
  bool has_reference = false;
  bool compares_rows = false;  // so an evaluation's batches have as many as a step's
  double usual_rate = 5e-5, usual_lora_rate = 2e-4;

  // Evaluation. `tally` reads the scores that the graph of the loss outputs, and is null if it outputs none.
  void (*tally)(const Batch& batch, BatchShape shape, std::span<const float> scores, Tally& tally) = nullptr;
  Measures (*measure)(double loss, const Tally& tally, std::span<const std::string> class_names) = nullptr;
  std::vector<Question> (*questions)(const Row& row) = nullptr;  // for a task that generates

  // Prediction. `answer` gives the members that `redco predict` adds to a record.
  std::vector<std::function<void(const Scope& root, const Model& model, BatchShape shape)>> passes;
  std::function<std::vector<Prediction>(std::span<const Row> rows, const Collation& collation, const RunPass& run)>
      predict;
  Datum::Map (*answer)(const Query& query, const Prediction& prediction, const Spelling& spelling) = nullptr;

  // `redco data` shows a row so, and then says "LEGEND within ⟦ ⟧".
  std::string (*show)(const Row& row, int64_t number, const Spelling& spelling) = nullptr;
  std::string_view legend = "Trained tokens are";
};

#define REDCO_TASK(name, ...) Task name##_task();
#include "core/spec/task_list.inc"
#undef REDCO_TASK

// In the order of the list. The second is for DatasetOptions.
std::span<const Task> all_tasks();
std::span<const TaskData* const> all_task_data();

const Task& task_of(TaskKind kind);

// Whether it has a head for classes. One that gives a score has a single class.
inline bool takes_classes(TaskKind kind) { return task_of(kind).class_ending.ends_with("Classification"); }
inline bool generates(TaskKind kind) { return task_of(kind).data.generates; }
// Whether its head reads one token of each text, which transformers finds in a decoder's row by the padding token.
bool pools_text(TaskKind kind);

// The tasks that the model can do, in the order of the list.
std::vector<TaskKind> tasks_of(const Model& model);
// For a task with no head, transformers loads the model's body alone, and so adapters have the body's names.
void adopt_loaded_names(TaskKind kind, Model& model);
// transformers' class for the model with this task's head.
std::string architecture_of(TaskKind kind, const Model& model);

// By an adapter's `task_type`.
std::optional<TaskKind> task_with_peft_type(std::string_view type);

}  // namespace redco
