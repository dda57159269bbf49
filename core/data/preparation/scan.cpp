#include "core/data/preparation/scan.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/text.h"
#include "core/data/preparation/in_order.h"

namespace redco {
namespace {

constexpr int64_t kLongestRow = 1 << 28;
// Reading is serial, and feeds no more threads than this.
constexpr int kMostThreads = 32;
constexpr int64_t kLeastBytesForThread = 64 * kKiB;

bool has_table(const DataSource& source) { return !std::ranges::all_of(source.files, is_text); }

bool has_one_example_in_each_row(const DataSource& source) {
  return !source.options.packing && std::ranges::none_of(source.files, is_text);
}

int64_t capacity_for(const DataSource& source, std::optional<int64_t> asked, std::string_view key) {
  const int64_t limit = std::min(source.options.model_max_length.value_or(kLongestRow), kLongestRow);
  const int64_t capacity = asked.value_or(has_table(source) ? limit : std::min(kDefaultMaxLength, limit));
  if (capacity > limit) fail_input("{} is {}, and the model takes at most {} tokens", key, capacity, limit);
  if (capacity < 2 && source.task->predicts_next_token) {
    fail_input("{} is {}, and it takes 2 tokens to learn one from the other", key, capacity);
  }
  return capacity;
}

std::optional<int64_t> asked_target_length(const DatasetOptions& options) {
  return options.max_target_length ? options.max_target_length : options.max_length;
}

RowLimits row_limits(const DataSource& source) {
  if (source.task->reads_images()) return {.input = 1};
  const int64_t input = capacity_for(source, source.options.max_length, "max_length");
  const int64_t filled = source.options.max_length.value_or(std::min(kDefaultMaxLength, input));
  if (!source.task->has_targets()) return {.input = input, .filled = filled};
  return {input, capacity_for(source, asked_target_length(source.options), "max_target_length"), filled};
}

void scale(DatasetSummary& summary, double factor) {
  const auto scale_each = [&](std::initializer_list<int64_t*> counts) {
    for (int64_t* count : counts) *count = std::llround(static_cast<double>(*count) * factor);
  };
  for (DatasetTotals* totals : {&summary.totals, &summary.held_out}) {
    scale_each({&totals->rows, &totals->tokens, &totals->trained_tokens, &totals->split_examples,
                &totals->truncated_examples, &totals->dropped_examples, &totals->lost_tokens, &totals->skipped_rows});
  }
  for (LengthBin& bin : summary.lengths) scale_each({&bin.examples, &bin.tokens});
  scale_each({&summary.examples, &summary.unknown.count, &summary.unknown.targets, &summary.unknown.spoiled_targets});
}

[[noreturn]] void fail_without_rows(const DatasetTotals& totals, int64_t max_length, const DataSource& source) {
  const std::vector<DataFile>& files = source.files;
  std::string where = files[0].path.string();
  if (files.size() > 1) where += fmt::format(" and {}", counted(std::ssize(files) - 1, "more file"));
  if (totals.truncated_examples + totals.dropped_examples > 0) {
    fail_input("{}: no trained token is left in rows of {} tokens ({} dropped, {} truncated); raise max_length", where,
               format_count(max_length), counted(totals.dropped_examples, "example"),
               format_count(totals.truncated_examples));
  }
  if (totals.skipped_rows == 0) fail_input("{}: there is no data in it", where);
  if (!source.task->predicts_next_token) {
    fail_input("{}: no row has a trained token ({} skipped); a row needs some text or ids, and a label other than -100",
               where, counted(totals.skipped_rows, "row"));
  }
  fail_input(
      "{}: no row has a trained token ({} skipped); a chat needs an answer that is not empty, and a row of ids needs a "
      "label "
      "other than -100 after its first token",
      where, counted(totals.skipped_rows, "row"));
}

int count_threads(const DatasetOptions& options, int64_t bytes) {
  if (options.threads > 0) return options.threads;
  cpu_set_t allowed;
  const int cpus = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMostThreads;
  return static_cast<int>(std::min<int64_t>({cpus, kMostThreads, 1 + bytes / kLeastBytesForThread}));
}

struct EncodedChunk {
  Chunk chunk;
  std::vector<int32_t> text_ids;
  std::vector<Example> examples;
};

EncodedChunk encode(Chunk chunk, const ColumnMatcher& matcher, ExampleEncoder& encoder) {
  EncodedChunk encoded;
  encoder.findings() = std::move(chunk.findings);
  if (chunk.passage) encoded.text_ids = encoder.encode_passage(*chunk.passage);
  for (DataRecord& record : std::exchange(chunk.records, {})) {
    parse_columns(record);
    if (is_blank(record)) continue;
    std::ranges::move(encoder.task().encode(matcher.match(record, encoder.findings()), encoder),
                      std::back_inserter(encoded.examples));
  }
  chunk.findings = std::move(encoder.findings());
  encoded.chunk = std::move(chunk);
  return encoded;
}

void commit(const EncodedChunk& encoded, std::span<const DataFile> files, RowCutter& cutter, ScanState& state) {
  const Chunk& chunk = encoded.chunk;
  state.findings.add(chunk.findings);
  if (state.findings.has_training_record && !state.findings.about_held_out_record.empty())
    fail_input("{}", state.findings.about_held_out_record);
  if (chunk.passage) cutter.add_text(encoded.text_ids, chunk.passage->opens_file);
  const bool is_last_image = chunk.end.file == std::ssize(files) && files.back().format == Format::image;
  for (const Example& example : encoded.examples) cutter.add_example(example, is_last_image);
  state.position = chunk.end;
  state.done_bytes = chunk.done_bytes;
}

void check_rows(const CutterState& cutter, const DataSource& source) {
  const auto& [training, held_out] = cutter.totals;
  if (training.rows == 0 && held_out.rows == 0) fail_without_rows(training, row_limits(source).input, source);
  if (source.options.eval_fraction > 0 && (training.rows == 0 || held_out.rows == 0)) {
    fail_input("{}: dataset.eval_fraction leaves no row to {}; change it, or add data", source.files[0].path.string(),
               training.rows == 0 ? "train on" : "evaluate");
  }
}

DatasetSummary summarize(const ScanState& state, const DataSource& source, const Classes& classes) {
  const DatasetOptions& options = source.options;
  const std::vector<DataFile>& files = source.files;
  const auto& [training, held_out] = state.cutter.totals;
  const Findings& findings = state.findings;
  const auto [capacity, target_capacity, filled] = row_limits(source);
  DatasetSummary summary{.task = source.task->kind,
                         .totals = training,
                         .held_out = held_out,
                         .estimated = state.done_bytes < total_bytes(files),
                         .files = std::ssize(files),
                         .max_length = capacity,
                         .longest_row = state.cutter.longest_row,
                         .max_target_length = target_capacity,
                         .longest_target = state.cutter.longest_target,
                         .examples = state.cutter.examples,
                         .longest_example = state.cutter.longest_example,
                         .lengths = state.cutter.lengths,
                         .unknown = state.cutter.unknown,
                         .end_token = findings.end_token ? findings.end_token : presumed_end_token(options.tokenizer),
                         .end_of_turn_token = findings.end_of_turn_token,
                         .mask_token = findings.mask_token,
                         .special_tokens = findings.special_tokens,
                         .class_names = classes.names(),
                         .classes_are_numbered = classes.are_numbered(),
                         .used_columns = findings.used_columns,
                         .notes = findings.notes};
  if (files[0].format == Format::image) summary.used_columns.clear();
  for (const std::string& name : findings.seen_columns) {
    if (std::ranges::count(findings.used_columns, name) == 0) summary.ignored_columns.push_back(name);
  }
  summary.unknown.characters = findings.unknown_characters;
  if (training.dropped_examples + held_out.dropped_examples == 0) {
    if (!options.max_length) {
      const int64_t longest =
          source.task->texts > 1 ? std::min(summary.longest_example, capacity) : summary.longest_row;
      summary.max_length = std::max(longest, has_one_example_in_each_row(source) ? 0 : filled);
    }
    if (!asked_target_length(options)) summary.max_target_length = summary.longest_target;
  }
  if (summary.estimated) {
    scale(summary, static_cast<double>(total_bytes(files)) / std::max(1.0, static_cast<double>(state.done_bytes)));
    summary.longest_row = source.task->texts * capacity;
    summary.longest_target = target_capacity;
  }
  return summary;
}

}  // namespace

bool has_length_of_longest_example(const DataSource& source) {
  return !source.options.max_length && has_table(source) && !source.task->reads_images();
}

std::optional<int64_t> longer_filling(const DataSource& source, const DatasetSummary& summary) {
  const bool fills_with_examples = has_length_of_longest_example(source) && !has_one_example_in_each_row(source);
  return fills_with_examples && summary.max_length > kDefaultMaxLength ? std::optional(summary.max_length)
                                                                       : std::nullopt;
}

DatasetSummary scan_dataset(const DataSource& source, const ScanOptions& scan) {
  const DatasetOptions& options = source.options;
  const std::vector<DataFile>& files = source.files;
  // The bytes of images are not read.
  const bool is_sample = scan.sample_bytes && total_bytes(files) > *scan.sample_bytes && !source.task->reads_images();
  const ColumnMatcher matcher(options, *source.task);
  TokenizerLoader loader(options.tokenizer);
  ScanState state = scan.start;
  RowCutter cutter(options, *source.task, row_limits(source), state.findings, state.cutter, scan.emit);
  Classes classes = source.classes.value_or(Classes{});
  if (source.task->has_classes() && !source.classes) {
    classes = find_classes(options, *source.task, files, state.findings, scan.while_finding_classes);
  }
  ChunkReader reader(files, matcher.header_test(), loader, is_sample ? scan.sample_bytes : std::nullopt);
  reader.skip_to(state.position);

  work_in_order(
      count_threads(options, total_bytes(files)), [&] { return reader.next(); },
      [&] {
        return [&, encoder = std::make_unique<ExampleEncoder>(options, *source.task, classes, loader)](Chunk chunk) {
          return encode(std::move(chunk), matcher, *encoder);
        };
      },
      [&](const EncodedChunk& encoded) {
        commit(encoded, files, cutter, state);
        return !scan.after_chunk || scan.after_chunk(state);
      });
  cutter.finish();
  // Only all of the data can show that there is nothing to train on.
  if (is_sample && state.cutter.totals[0].rows == 0) return scan_dataset(source, {.emit = scan.emit});
  check_rows(state.cutter, source);
  return summarize(state, source, classes);
}

}  // namespace redco
