// redco data: the examples as the model will see them.
#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/data_progress.h"
#include "cli/launch/rank.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/runtime/job.h"

namespace redco {
namespace {

constexpr int64_t kShownRows = 3;
constexpr std::string_view kOpen = "⟦";
constexpr std::string_view kClose = "⟧";

// A packed row is as transformers' DataCollatorWithFlattening gives it.
std::string json_of(const Row& row, bool is_packed) {
  std::vector<int32_t> labels(row.labels.begin(), row.labels.end());
  std::vector<int32_t> positions;
  for (int32_t example = 0; is_packed && example < row.examples(); ++example) {
    const auto [begin, end] = row.range_of(example);
    labels[begin] = kIgnoredLabel;
    for (int32_t position = 0; position < end - begin; ++position) positions.push_back(position);
  }
  return fmt::format("{{\"input_ids\": [{}], \"labels\": [{}]{}}}\n", fmt::join(row.input_ids, ", "),
                     fmt::join(labels, ", "),
                     is_packed ? fmt::format(", \"position_ids\": [{}]", fmt::join(positions, ", ")) : "");
}

// Data must not be able to steer the terminal.
std::string with_visible_controls(std::string_view text) {
  std::string visible;
  for (const unsigned char byte : text) {
    const bool is_control = (byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f;
    visible += is_control ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return visible;
}

class RowPrinter {
 public:
  explicit RowPrinter(const TokenizerSource& source) {
    try {
      tokenizer_.emplace(source);
    } catch (const Error&) {
      // Rows of ids need no tokenizer, and are then shown as numbers. For text, reading it reports the cause.
    }
  }

  void print(const Row& row) {
    ++rows_;
    for (int32_t example = 0; example < row.examples(); ++example) {
      const auto [begin, end] = row.range_of(example);
      const std::span labels = row.labels.subspan(begin, end - begin);
      print_result(fmt::format("--- row {}{}: {}, {} trained\n{}\n", rows_,
                               row.examples() > 1 ? fmt::format(", example {}", example + 1) : "",
                               counted(end - begin, "token"),
                               format_count(end - begin - 1 - std::ranges::count(labels.subspan(1), kIgnoredLabel)),
                               with_visible_controls(marked(row.input_ids.subspan(begin, end - begin), labels))));
    }
  }

 private:
  std::string decode(std::span<const int32_t> ids) const {
    return tokenizer_ ? tokenizer_->decode(ids) : fmt::format("{}", fmt::join(ids, " "));
  }

  // A token's text depends on its neighbours, so the marks go into the text of the whole.
  std::string marked(std::span<const int32_t> ids, std::span<const int32_t> labels) const {
    const std::string whole = decode(ids);
    std::string text;
    size_t done = 0;
    bool is_open = false;
    for (size_t token = 1; token <= ids.size(); ++token) {
      if (is_open == (token < ids.size() && labels[token] != kIgnoredLabel)) continue;
      const std::string before = decode(ids.first(token));
      size_t end = std::max<size_t>(done, std::ranges::mismatch(whole, before).in1 - whole.begin());
      while (end > done && continues_character(whole[end])) --end;
      is_open = !is_open;
      text.append(whole, done, end - done).append(is_open ? kOpen : kClose);
      done = end;
    }
    return text.append(whole, done);
  }

  std::optional<Tokenizer> tokenizer_;
  int64_t rows_ = 0;
};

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

std::string describe(const DatasetSurvey& survey, bool is_packed) {
  const DatasetSummary& summary = survey.summary;
  const DatasetTotals& totals = summary.totals;
  const std::vector<int64_t>& lengths = survey.sampled_lengths;
  const auto length_at = [&](size_t per_cent) { return format_count(lengths[(lengths.size() - 1) * per_cent / 100]); };
  std::vector<std::vector<std::string>> lines{{"files", format_count(summary.files)}};
  if (!summary.used_columns.empty()) {
    lines.push_back({"columns", join(summary.used_columns, ", ")});
    if (!summary.ignored_columns.empty()) lines.back()[1] += "; ignoring " + join(summary.ignored_columns, ", ");
    lines.push_back({"examples", format_count(summary.examples)});
  }
  lines.push_back(
      {"rows", fmt::format("{}, with max_length {}", format_count(totals.rows), format_count(summary.max_length))});
  if (is_packed)
    lines.back()[1] += fmt::format("; packed, and {} full", percent(totals.tokens, totals.rows * summary.max_length));
  lines.push_back(
      {"tokens", fmt::format("{}, of which {} are trained ({})", format_count(totals.tokens),
                             format_count(totals.trained_tokens), percent(totals.trained_tokens, totals.tokens))});
  lines.push_back({"row lengths", fmt::format("shortest {}, median {}, 90% up to {}, 99% up to {}, longest {}",
                                              length_at(0), length_at(50), length_at(90), length_at(99),
                                              format_count(summary.estimated ? lengths.back() : summary.longest_row))});
  if (summary.examples > 0) lines.push_back({"overlong", describe_fitting(summary)});
  if (totals.skipped_rows > 0)
    lines.push_back({"skipped", counted(totals.skipped_rows, "row") + " with no trained token"});
  return format_table(lines, 2) +
         (summary.estimated ? "These are estimates from a sample; --prepare counts all.\n" : "");
}

}  // namespace

int run_data(const JobArguments& arguments, const DataOptions& flags) {
  if (const std::optional<RankIdentity> rank = detect_rank(); rank && rank->rank != 0) return 0;
  DatasetOptions options = open_dataset_options(load_spec(arguments.file, arguments.overrides), talking_hub());
  options.progress = talking_preparation();
  const auto print_json = [&](const Row& row) { print_result(json_of(row, options.packing)); };
  if (flags.json && !flags.limit) {
    const Dataset dataset = prepare_dataset(options, print_note);
    for (int64_t index = 0; index < dataset.rows(); ++index) print_json(dataset.row(index));
    return 0;
  }
  if (flags.prepare) prepare_dataset(options, print_note);
  const DatasetSurvey survey = survey_dataset(options, flags.prepare ? [](const std::string&) {} : Notify(print_note));
  const int64_t limit = flags.limit.value_or(kShownRows);
  if (flags.json) {
    preview_dataset(options, limit, print_json);
    return 0;
  }
  if (!flags.prepare && limit > 0) {
    RowPrinter printer(options.tokenizer);
    preview_dataset(options, limit, [&](const Row& row) { printer.print(row); });
    print_result(fmt::format("\nTrained tokens are within {} {}. --limit N shows N rows.\n\n", kOpen, kClose));
  }
  print_result(describe(survey, options.packing));
  return 0;
}

}  // namespace redco
