// redco data: the examples as the model will see them.
#include <fmt/ranges.h>

#include <algorithm>

#include "app/launch/rank.h"
#include "cli/commands.h"
#include "cli/output/data_progress.h"
#include "cli/output/progress.h"
#include "cli/output/terminal.h"
#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/data/summary.h"
#include "core/data/survey.h"
#include "core/import/module.h"
#include "core/job/facts.h"
#include "core/job/module_job.h"
#include "core/tasks/grpo.h"
#include "core/tasks/spelling.h"
#include "core/text/jinja/value.h"

namespace redco {
namespace {

constexpr int64_t kShownRows = 3;

// A packed row is as transformers' DataCollatorWithFlattening gives it.
std::string packed_json_of(const Row& row) {
  std::vector<int32_t> labels(row.labels.begin(), row.labels.end());
  std::vector<int32_t> positions;
  for (int32_t example = 0; example < row.examples(); ++example) {
    const auto [begin, end] = row.range_of(example);
    labels[begin] = kIgnoredLabel;
    for (int32_t position = 0; position < end - begin; ++position) positions.push_back(position);
  }
  return fmt::format("{{\"input_ids\": [{}], \"labels\": [{}], \"position_ids\": [{}]}}\n",
                     fmt::join(row.input_ids, ", "), fmt::join(labels, ", "), fmt::join(positions, ", "));
}

// A member of an object that has others before it, or nothing for a field with no values.
std::string json_of(const Field& field, std::span<const int32_t> values) {
  if (values.empty()) return "";
  std::vector<std::string> numbers;
  for (const int32_t value : values) {
    numbers.push_back(field.type == FieldType::real ? fmt::to_string(std::bit_cast<float>(value))
                                                    : fmt::to_string(value));
  }
  const bool is_single = field.per == Per::example && values.size() == 1;
  return fmt::format(", \"{}\": {}", field.name, is_single ? numbers[0] : '[' + join(numbers, ", ") + ']');
}

// With the columns that give the same row when they are read as data.
std::string json_of(const Row& row, const DatasetSummary& summary, bool is_packed) {
  if (is_packed || (row.examples() > 1 && row.labels.size() == row.input_ids.size())) return packed_json_of(row);
  std::string json = row.image.empty() ? fmt::format("\"input_ids\": [{}]", fmt::join(row.input_ids, ", "))
                                       : "\"image\": " + jinja::to_json(repair_utf8(row.image), {});
  if (row.pair_start > 0) {
    std::vector<int> types(row.input_ids.size(), 1);
    std::fill_n(types.begin(), row.pair_start, 0);
    json += fmt::format(", \"token_type_ids\": [{}]", fmt::join(types, ", "));
  }
  const TaskData& task = task_of(summary.task).data;
  if (task.rolls_out) return fmt::format("{{{}, \"record\": {}}}\n", json, record_of(row));
  json += json_of(task.labels, row.labels);
  for (size_t index = 0; index < row.extra_fields.size(); ++index)
    json += json_of(task.extra_fields[index], row.extra_fields[index]);
  return '{' + json + "}\n";
}

void show_rows(const DatasetOptions& options, const DatasetSummary& summary, int64_t limit) {
  std::optional<Tokenizer> tokenizer;
  try {
    tokenizer.emplace(options.tokenizer);
  } catch (const Error&) {
    // Rows of ids need no tokenizer, and are then shown as numbers. For text, reading it reports the cause.
  }
  const Task& task = task_of(summary.task);
  const Spelling spelling{tokenizer ? &*tokenizer : nullptr, summary.class_names};
  int64_t shown = 0;
  preview_dataset(options, limit, [&](const Row& row) { print_result(task.show(row, ++shown, spelling)); });
  const std::string legend = summary.mask_token ? "Masks are drawn as it trains"
                                                : fmt::format("{} within {} {}", task.legend, kOpenMark, kCloseMark);
  print_result(fmt::format("\n{}. --limit N shows N rows.\n\n", legend));
}

std::string percent(int64_t part, int64_t whole) {
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1)));
}

std::string describe_fitting(const DatasetSummary& summary) {
  const DatasetTotals& totals = summary.totals;
  std::vector<std::string> parts;
  for (const auto& [count, fate] : {std::pair(totals.split_examples, "split"),
                                    {totals.truncated_examples, "truncated"},
                                    {totals.dropped_examples, "dropped"}}) {
    if (count > 0)
      parts.push_back(fmt::format("{} {} ({})", counted(count, "example"), fate, percent(count, summary.examples)));
  }
  if (totals.lost_tokens > 0) parts.push_back(counted(totals.lost_tokens, "token") + " lost");
  return fmt::format("{}; the longest example has {}", parts.empty() ? "none" : join(parts, ", "),
                     counted(summary.longest_example, "token"));
}

std::string describe_classes(const std::vector<std::string>& names) {
  constexpr size_t kShownNames = 5;
  const std::string first = join(std::span(names).first(std::min(names.size(), kShownNames)), ", ");
  return fmt::format("{}: {}{}", format_count(std::ssize(names)), first, names.size() > kShownNames ? ", ..." : "");
}

std::string describe_tokens(const DatasetSummary& summary) {
  const DatasetTotals& totals = summary.totals;
  const TaskData& task = task_of(summary.task).data;
  if (task.labels.per == Per::example || task.rolls_out) return format_count(totals.tokens);
  return fmt::format("{}, of which {} {} ({})", format_count(totals.tokens), format_count(totals.trained_tokens),
                     summary.mask_token ? "may be masked" : "are trained",
                     percent(totals.trained_tokens, totals.tokens));
}

std::string describe(const DatasetSurvey& survey, bool is_packed) {
  const DatasetSummary& summary = survey.summary;
  const DatasetTotals& totals = summary.totals;
  const std::vector<int64_t>& lengths = survey.sampled_lengths;
  const auto length_at = [&](size_t per_cent) { return format_count(lengths[(lengths.size() - 1) * per_cent / 100]); };
  std::vector<std::vector<std::string>> lines{{"task", std::string(name_of(summary.task))},
                                              {"files", format_count(summary.files)}};
  if (!summary.used_columns.empty()) {
    lines.push_back({"columns", join(summary.used_columns, ", ")});
    if (!summary.ignored_columns.empty()) lines.back()[1] += "; ignoring " + join(summary.ignored_columns, ", ");
    lines.push_back({"examples", format_count(summary.examples)});
  }
  if (task_of(summary.task).data.has_classes()) lines.push_back({"classes", describe_classes(summary.class_names)});
  if (summary.held_out.rows > 0) lines.push_back({"held out", counted(summary.held_out.rows, "row")});
  if (task_of(summary.task).data.reads_images()) {
    lines.push_back({"rows", format_count(totals.rows)});
    return format_table(lines, 2);
  }
  lines.push_back(
      {"rows", fmt::format("{}, with max_length {}", format_count(totals.rows), format_count(summary.max_length))});
  if (summary.has_targets()) lines.back()[1] += " and max_target_length " + format_count(summary.max_target_length);
  if (is_packed)
    lines.back()[1] += fmt::format("; packed, and {} full", percent(totals.tokens, totals.rows * summary.max_length));
  lines.push_back({"tokens", describe_tokens(summary)});
  const bool knows_longest = !summary.estimated && !summary.has_targets();
  lines.push_back({"row lengths", fmt::format("shortest {}, median {}, 90% up to {}, 99% up to {}, longest {}",
                                              length_at(0), length_at(50), length_at(90), length_at(99),
                                              format_count(knows_longest ? summary.longest_row : lengths.back()))});
  if (summary.has_targets()) lines.back()[1] += ", with the target";
  if (summary.examples > 0) lines.push_back({"overlong", describe_fitting(summary)});
  if (summary.unknown.count > 0) lines.push_back({"unknown", describe_unknown_tokens(summary)});
  if (totals.skipped_rows > 0)
    lines.push_back({"skipped", counted(totals.skipped_rows, "row") + " with no trained token"});
  return format_table(lines, 2) +
         (summary.estimated ? "These are estimates from a sample; --prepare counts all.\n" : "");
}

// A row's columns are flat here, whatever their shapes.
int show_dense_data(const JobFacts& facts, const DataOptions& flags) {
  const std::vector<DenseField>& columns = facts.model.model.module->columns;
  const DatasetSummary& summary = facts.data.summary;
  for (int64_t index = 0; flags.json && index < std::min(flags.limit.value_or(INT64_MAX), summary.totals.rows);
       ++index) {
    const Row row = facts.data.rows.at(index);
    std::string json;
    for (const DenseField& column : columns) {
      std::vector<int32_t> words(column.width());
      row.dense->fill(column, row.index, words);
      json += json_of({column.name, column.is_integer ? FieldType::integer : FieldType::real, Per::example}, words);
    }
    print_result('{' + json.substr(2) + "}\n");
  }
  std::vector<std::vector<std::string>> lines{{"files", format_count(summary.files)},
                                              {"rows", format_count(summary.totals.rows)}};
  if (summary.held_out.rows > 0) lines.push_back({"held out", counted(summary.held_out.rows, "row")});
  for (const DenseField& column : columns)
    lines.push_back(
        {column.name, fmt::format("{} numbers, {} in each row", column.is_integer ? "whole" : "real",
                                  column.sizes.empty() ? "one" : fmt::format("[{}]", fmt::join(column.sizes, ", ")))});
  if (!summary.ignored_columns.empty()) lines.push_back({"ignoring", join(summary.ignored_columns, ", ")});
  if (!summary.class_names.empty()) lines.push_back({"classes", describe_classes(summary.class_names)});
  if (!flags.json) print_result(format_table(lines, 2));
  return 0;
}

}  // namespace

int run_data(const JobArguments& arguments, const DataOptions& flags) {
  if (const std::optional<RankIdentity> rank = detect_rank(); rank && rank->rank != 0) return 0;
  const JobSpec spec = load_spec(arguments.file, arguments.overrides);
  if (reads_dense_rows(spec))
    return show_dense_data(gather_for_training(spec, DataDepth::whole, nullptr, {talking_hub(), print_note}), flags);
  DatasetOptions options = open_dataset_options(spec, talking_hub());
  options.progress = talking_preparation();
  if (flags.json && !flags.limit) {
    const Dataset dataset = prepare_dataset(options, print_note);
    for (int64_t index = 0; index < dataset.rows(); ++index) {
      print_result(json_of(dataset.row(index), dataset.summary(), options.packing));
    }
    return 0;
  }
  if (flags.prepare) prepare_dataset(options, print_note);
  const DatasetSurvey survey = survey_dataset(options, flags.prepare ? ignore_note : Notify(print_note), kSampleBytes,
                                              LongestExample::of_sample);
  if (options.packing) options.max_length = survey.summary.max_length;
  const int64_t limit = flags.limit.value_or(kShownRows);
  if (flags.json) {
    preview_dataset(options, limit,
                    [&](const Row& row) { print_result(json_of(row, survey.summary, options.packing)); });
    return 0;
  }
  if (!flags.prepare && limit > 0) show_rows(options, survey.summary, limit);
  print_result(describe(survey, options.packing));
  return 0;
}

}  // namespace redco
