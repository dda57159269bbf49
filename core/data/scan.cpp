#include "core/data/scan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/text.h"
#include "core/base/units.h"

namespace redco {
namespace {

constexpr int64_t kTextRowLength = 1024;
constexpr int64_t kLongestDefaultRow = 8192;
constexpr int64_t kLongestRow = 1 << 28;
constexpr int64_t kLeastSampleBytes = 128 * kKiB;  // of one file
constexpr int64_t kWholeFile = std::numeric_limits<int64_t>::max();

bool is_text(const DataFile& file) { return file.format == Format::text; }

int64_t row_capacity(const DatasetOptions& options, std::span<const DataFile> files) {
  const int64_t limit = std::min(options.model_max_length.value_or(kLongestRow), kLongestRow);
  const int64_t by_default = std::ranges::any_of(files, is_text) ? kTextRowLength : kLongestDefaultRow;
  const int64_t capacity = options.max_length.value_or(std::min(by_default, limit));
  if (capacity > limit) fail_input("max_length is {}, and the model takes at most {} tokens", capacity, limit);
  if (capacity < 2) fail_input("max_length is {}, and it takes 2 tokens to learn one from the other", capacity);
  return capacity;
}

void refuse_table_options(const DatasetOptions& options, const DataFile& text) {
  const bool cuts_otherwise = options.overlong.value_or(Overlong::split) != Overlong::split;
  if (options.columns.empty() && !cuts_otherwise) return;
  fail_input("{}: this is read as plain text, and dataset.{} is for tables; remove it, or name a JSONL file *.jsonl",
             text.path.string(), cuts_otherwise ? "overlong" : "columns");
}

DatasetTotals scaled(DatasetTotals totals, double factor) {
  for (int64_t* count :
       {&totals.rows, &totals.tokens, &totals.trained_tokens, &totals.split_examples, &totals.truncated_examples,
        &totals.dropped_examples, &totals.lost_tokens, &totals.skipped_rows}) {
    *count = std::llround(static_cast<double>(*count) * factor);
  }
  return totals;
}

[[noreturn]] void fail_without_rows(const DatasetTotals& totals, int64_t max_length, std::span<const DataFile> files) {
  std::string where = files[0].path.string();
  if (files.size() > 1) where += fmt::format(" and {}", counted(std::ssize(files) - 1, "more file"));
  if (totals.truncated_examples + totals.dropped_examples > 0) {
    fail_input("{}: no trained token is left in rows of {} tokens ({} dropped, {} truncated); raise max_length", where,
               format_count(max_length), counted(totals.dropped_examples, "example"),
               format_count(totals.truncated_examples));
  }
  if (totals.skipped_rows == 0) fail_input("{}: there is no data in it", where);
  fail_input("{}: no row has a trained token ({} skipped); a row needs a label other than -100 after its first token",
             where, counted(totals.skipped_rows, "row"));
}

class Scanner {
 public:
  Scanner(const DatasetOptions& options, std::span<const DataFile> files, const EmitRow& emit)
      : files_(files),
        capacity_(row_capacity(options, files)),
        fits_longest_row_(!options.max_length && std::ranges::none_of(files, is_text)),
        matcher_(options),
        encoder_(options),
        cutter_(capacity_, options.overlong, emit) {}

  void read_all() {
    for (const DataFile& file : files_) read(file, kWholeFile);
  }

  // Every file earns its share of the sample, and is read when enough has been saved up to be worth opening it.
  void read_sample(int64_t sample_bytes) {
    const double rate = static_cast<double>(sample_bytes) / static_cast<double>(total_bytes(files_));
    double earned_bytes = 0;
    for (const DataFile& file : files_) {
      earned_bytes += rate * static_cast<double>(file.size_bytes);
      const int64_t saved_bytes = std::llround(earned_bytes) - read_bytes_;
      const bool is_affordable = saved_bytes >= std::min(file.size_bytes, kLeastSampleBytes);
      if (is_affordable || cutter_.totals().rows == 0) read(file, saved_bytes);
    }
  }

  DatasetSummary finish() {
    cutter_.end_text();
    const DatasetTotals& totals = cutter_.totals();
    if (totals.rows == 0) fail_without_rows(totals, capacity_, files_);
    DatasetSummary summary{.totals = totals,
                           .estimated = read_bytes_ < total_bytes(files_),
                           .files = std::ssize(files_),
                           .max_length = capacity_,
                           .longest_row = cutter_.longest_row(),
                           .end_token = encoder_.end_token(),
                           .used_columns = matcher_.used(),
                           .ignored_columns = matcher_.ignored()};
    if (summary.estimated) {
      summary.totals = scaled(totals, static_cast<double>(total_bytes(files_)) / static_cast<double>(read_bytes_));
      summary.longest_row = capacity_;
      if (fits_longest_row_) {
        summary.notes.push_back(
            fmt::format("a sample of the data has rows of up to {} tokens, and the rest may reach {}; set max_length "
                        "to plan for less",
                        format_count(cutter_.longest_row()), format_count(capacity_)));
      }
    } else if (fits_longest_row_ && totals.dropped_examples == 0) {
      summary.max_length = summary.longest_row;
    }
    if (!in_windows1252_.empty()) {
      summary.notes.push_back(fmt::format("{} is not UTF-8, and was read as Windows-1252 ({} in all)",
                                          in_windows1252_[0]->path.string(),
                                          counted(std::ssize(in_windows1252_), "file")));
    }
    return summary;
  }

 private:
  void read(const DataFile& file, int64_t enough_bytes) {
    TextFile text(file.path);
    // Only all of the data can show that there is nothing to train on.
    const auto wants_more = [&] { return text.offset_bytes() < enough_bytes || cutter_.totals().rows == 0; };
    switch (file.format) {
      case Format::text:
        encoder_.encode_plain_text(text, [&](std::span<const int32_t> ids) {
          cutter_.add_text(ids);
          return wants_more();
        });
        break;
      case Format::jsonl:
        while (const std::optional<Record> record = next_jsonl_record(text)) {
          cutter_.add_example(encoder_.encode(matcher_.match(*record)));
          if (!wants_more()) break;
        }
        break;
    }
    read_bytes_ += text.offset_bytes();
    if (text.encoding() == Encoding::windows1252) in_windows1252_.push_back(&file);
  }

  std::span<const DataFile> files_;
  int64_t capacity_;
  bool fits_longest_row_;
  ColumnMatcher matcher_;
  ExampleEncoder encoder_;
  RowCutter cutter_;
  int64_t read_bytes_ = 0;
  std::vector<const DataFile*> in_windows1252_;
};

}  // namespace

DatasetSummary scan_dataset(const DatasetOptions& options, std::span<const DataFile> files, const EmitRow& emit,
                            std::optional<int64_t> sample_bytes) {
  if (std::ranges::all_of(files, is_text)) refuse_table_options(options, files[0]);
  Scanner scanner(options, files, emit);
  if (sample_bytes && total_bytes(files) > *sample_bytes) {
    scanner.read_sample(*sample_bytes);
  } else {
    scanner.read_all();
  }
  return scanner.finish();
}

}  // namespace redco
