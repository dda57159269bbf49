#include "core/data/summary.h"

#include "core/base/text.h"
#include "core/base/units.h"

namespace redco {
namespace {

void report_unknown_tokens(const DatasetSummary& summary, const DatasetOptions& options, const Notify& notify) {
  const UnknownTokens& unknown = summary.unknown;
  if (unknown.count == 0) return;
  const std::string problem = "the data has " + describe_unknown_tokens(summary);
  if (2 * unknown.spoiled_targets <= unknown.targets || options.allow_unknown_tokens) return notify(problem);
  fail_input(
      "{}: {}. The model could never write this text. Add it to 'added_tokens', take it out of the data, or use a "
      "model whose tokenizer has it; or to train all the same, set dataset.allow_unknown_tokens: true",
      options.paths[0].string(), problem);
}

}  // namespace

void add_held_out(const DatasetSummary& held_out, DatasetSummary& summary) {
  summary.held_out = held_out.totals;
  summary.max_length = std::max(summary.max_length, held_out.max_length);
  summary.longest_row = std::max(summary.longest_row, held_out.longest_row);
  summary.max_target_length = std::max(summary.max_target_length, held_out.max_target_length);
  summary.longest_target = std::max(summary.longest_target, held_out.longest_target);
  for (size_t bin = 0; bin < summary.lengths.size(); ++bin) {
    summary.lengths[bin].examples += held_out.lengths[bin].examples;
    summary.lengths[bin].tokens += held_out.lengths[bin].tokens;
  }
  if (!summary.mask_token) {
    summary.mask_token = held_out.mask_token;
    summary.special_tokens = held_out.special_tokens;
  }
  for (const std::string& note : held_out.notes) add_once(note, summary.notes);
}

std::string describe_unknown_tokens(const DatasetSummary& summary) {
  const UnknownTokens& unknown = summary.unknown;
  const std::string_view about = summary.estimated ? "about " : "";
  std::string text = fmt::format("{}{} (<unk>)", about, counted(unknown.count, "unknown token"));
  if (unknown.targets > 0) {
    text += fmt::format(", in {}{} of {}", about, format_count(unknown.spoiled_targets),
                        counted(unknown.targets, "target"));
  }
  return unknown.characters.empty() ? text : text + "; the tokenizer lacks " + join(unknown.characters, " ");
}

void report_left_out(const DatasetSummary& summary, const DatasetOptions& options, const Notify& notify) {
  report_unknown_tokens(summary, options, notify);
  const std::string_view about = summary.estimated ? "about " : "";
  std::string limits = fmt::format("max_length ({})", format_count(summary.max_length));
  if (summary.has_targets()) {
    limits += fmt::format(" or max_target_length ({})", format_count(summary.max_target_length));
  }
  for (const std::string& note : summary.notes) notify(note);
  for (const auto& [totals, kind] : {std::pair(&summary.totals, ""), {&summary.held_out, "held-out "}}) {
    if (totals->lost_tokens > 0) {
      notify(fmt::format("{} {}{} longer than {}, losing {}{}", totals->dropped_examples > 0 ? "dropped" : "truncated",
                         about,
                         counted(totals->dropped_examples + totals->truncated_examples, std::string(kind) + "example"),
                         limits, about, counted(totals->lost_tokens, "token")));
    }
    if (totals->skipped_rows > 0) {
      notify(fmt::format("skipped {}{} with no trained token", about,
                         counted(totals->skipped_rows, std::string(kind) + "row")));
    }
  }
}

}  // namespace redco
