// What a job asks of its data, and what it gets: the plain values that every stage of preparation shares.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "core/data/tokenizer.h"

namespace redco {

constexpr int32_t kIgnoredLabel = -100;

// What becomes of a table's example that has more than `max_length` tokens.
enum class Overlong { split, truncate, drop, error };

struct DatasetOptions {
  std::vector<Path> paths;                     // files, folders and globs
  std::map<std::string, std::string> columns;  // our names to the file's
  std::optional<Overlong> overlong;            // unset: `split` for text, else `truncate`
  std::optional<int64_t> max_length;           // unset: 1024, or a table's longest example up to 8192
  std::optional<int64_t> model_max_length;     // caps the default; a larger `max_length` is an error
  int64_t vocab_size = 0;                      // the model's
  bool task_is_causal_lm = false;              // the job says so itself, so a `label` column is not a class
  TokenizerSource tokenizer;
  Path cache_dir;  // empty: redco/tokens in the user's cache folder
};

// `labels` is as long as `input_ids` and is not shifted: position i is trained to predict labels[i + 1], unless
// that is kIgnoredLabel.
struct Row {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;
};

// The number of tokens in a row, by its index.
using RowLength = std::function<int64_t(int64_t row)>;

// Counts for one epoch.
struct DatasetTotals {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t split_examples = 0;
  int64_t truncated_examples = 0;
  int64_t dropped_examples = 0;
  int64_t lost_tokens = 0;   // by truncating and dropping
  int64_t skipped_rows = 0;  // for having no trained token

  bool operator==(const DatasetTotals&) const = default;
};

struct DatasetSummary {
  DatasetTotals totals;
  bool estimated = false;  // the totals are scaled from a sample, and the two lengths are upper bounds
  int64_t files = 0;
  int64_t max_length = 0;  // the one that was used
  int64_t longest_row = 0;
  std::optional<int32_t> end_token;       // the tokenizer's; its fallback when no text was tokenized
  std::vector<std::string> used_columns;  // as the files spell them; none for plain text
  std::vector<std::string> ignored_columns;
  std::vector<std::string> notes;  // about how the files were read; Notify gets them too

  bool operator==(const DatasetSummary&) const = default;
};

}  // namespace redco
