// What a job asks of its data, and what it gets: the plain values that every stage of preparation shares.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"
#include "core/base/file.h"
#include "core/data/row.h"
#include "core/data/task_data.h"
#include "core/spec/spec.h"
#include "core/text/chat/templates.h"
#include "core/text/tokenizer.h"

namespace redco {

// Called often, by one thread at a time, and last with `done_bytes == total_bytes`. It may throw.
using PreparationProgress = std::function<void(int64_t done_bytes, int64_t total_bytes)>;

// Some of a table's records.
struct FileRange {
  Path path;
  int64_t first = 0;
  int64_t end = INT64_MAX;
  int64_t count = 0;  // of all its records, unless all are taken
};

struct DatasetOptions {
  std::vector<Path> paths;                     // files, folders and globs
  std::map<std::string, std::string> columns;  // our names to the file's
  std::vector<std::string> ignore_columns;     // also members of messages; "*" is all that would be refused
  std::optional<std::string> encoding;         // unset: UTF-8, or the byte-order mark's
  bool as_is = false;
  bool allow_unknown_tokens = false;
  std::optional<OverlongRule> overlong;     // unset: `split` for text, else `truncate`
  std::optional<int64_t> max_length;        // unset: a table's longest example; 1024 for text, and at least that packed
  std::optional<int64_t> model_max_length;  // caps the default; a larger `max_length` is an error
  int64_t vocab_size = 0;                   // the model's
  ModelKind model_kind = ModelKind::decoder;
  std::optional<TaskKind> task;              // unset: by the model's kind and the columns
  std::span<const TaskData* const> tasks;    // all that there are, in the order of their list
  std::optional<int64_t> max_target_length;  // unset: as `max_length`, or like its default
  std::vector<std::string> class_names;      // those of the model's own head, by id; empty if it has none
  TokenizerSource tokenizer;
  Path cache_dir;
  ChatTemplateSource chat_template;
  TrainedTurns train_on = TrainedTurns::assistant;
  bool packing = false;

  // The held-out rows come from one of these two.
  std::vector<Path> eval_paths;
  double eval_fraction = 0;  // of the examples, or of the rows of plain text

  // If a data set's splits were named, these take the place of `paths` and `eval_paths`, which then only name it.
  std::vector<FileRange> ranges;
  std::vector<FileRange> eval_ranges;

  std::string system;               // for each chat that has no system message
  std::vector<RewardSpec> rewards;  // each record must have the columns that they read

  // If there are any, these data sets take the place of this one. Either all have a weight, or none.
  std::vector<DatasetOptions> mix;
  std::optional<double> weight;

  // These do not change the rows.
  int threads = 0;               // 0: one for each CPU that this process may use
  double progress_seconds = 2;   // the most work that a kill loses
  PreparationProgress progress;  // may be empty
};

inline const TaskData& find_task(const DatasetOptions& options, TaskKind kind) {
  const auto found = std::ranges::find(options.tasks, kind, &TaskData::kind);
  ensure(found != options.tasks.end(), "the options lack the declaration of their task");
  return **found;
}

// Counts for one epoch.
struct DatasetTotals {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;  // the labels; where masks are to be drawn, the tokens that may get one
  int64_t split_examples = 0;
  int64_t truncated_examples = 0;
  int64_t dropped_examples = 0;
  int64_t lost_tokens = 0;   // by truncating and dropping
  int64_t skipped_rows = 0;  // for having no trained token

  bool operator==(const DatasetTotals&) const = default;
};

// Of the examples whose length is over half a power of two, and at most that power.
struct LengthBin {
  int64_t examples = 0;
  int64_t tokens = 0;

  bool operator==(const LengthBin&) const = default;
};

// By the exponent, and before any cut. It leaves out examples that would be split, and has each target too.
using LengthBins = std::array<LengthBin, 32>;

// What the tokenizer could not spell, and gave its unknown token for.
struct UnknownTokens {
  int64_t count = 0;
  int64_t targets = 0;                  // the examples, and rows of plain text, whose tokens are to be learned
  int64_t spoiled_targets = 0;          // the targets that have an unknown token
  std::vector<std::string> characters;  // the first few

  bool operator==(const UnknownTokens&) const = default;
};

struct DatasetSummary {
  TaskKind task{};
  DatasetTotals totals;  // of the rows to train on
  DatasetTotals held_out;
  bool estimated = false;  // the totals may be scaled from a sample, and the longest row and target are bounds
  int64_t files = 0;
  int64_t max_length = 0;         // the one that was used
  int64_t longest_row = 0;        // held out or not
  int64_t max_target_length = 0;  // these two are 0 unless the task has targets
  int64_t longest_target = 0;
  int64_t examples = 0;         // of tables; a chat may give several
  int64_t longest_example = 0;  // before it was fitted to max_length
  LengthBins lengths = {};
  UnknownTokens unknown;
  std::optional<int32_t> end_token;          // the tokenizer's; its fallback when no text was tokenized
  std::optional<int32_t> end_of_turn_token;  // the chat template's, if that was used
  std::optional<int32_t> mask_token;         // this and the next are known if masks are to be drawn
  std::vector<int32_t> special_tokens;       // which are never masked; in rising order
  std::vector<std::string> class_names;      // by id
  bool classes_are_numbered = false;         // the files give their ids, not their names
  std::vector<std::string> used_columns;     // as the files spell them; none for plain text
  std::vector<std::string> ignored_columns;
  std::vector<std::string> notes;  // about how the files were read; Notify gets them too

  bool has_targets() const { return max_target_length > 0; }
  bool operator==(const DatasetSummary&) const = default;
};

}  // namespace redco
