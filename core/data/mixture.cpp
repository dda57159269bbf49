#include "core/data/mixture.h"

#include <cmath>
#include <map>
#include <numeric>

#include "core/base/text.h"
#include "core/data/preparation/source.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

void add_totals(const DatasetTotals& part, double repeats, DatasetTotals& sum) {
  for (const auto member : {&DatasetTotals::rows, &DatasetTotals::tokens, &DatasetTotals::trained_tokens})
    sum.*member += std::llround(static_cast<double>(part.*member) * repeats);
  for (const auto member :
       {&DatasetTotals::split_examples, &DatasetTotals::truncated_examples, &DatasetTotals::dropped_examples,
        &DatasetTotals::lost_tokens, &DatasetTotals::skipped_rows})
    sum.*member += part.*member;
}

void refuse_unlike_parts(const DatasetOptions& options, std::span<const DatasetSummary> parts) {
  for (size_t index = 1; index < parts.size(); ++index) {
    const std::string first = options.mix[0].paths[0];
    const std::string other = options.mix[index].paths[0];
    if (parts[index].task != parts[0].task)
      fail_input("{} is data for {}, and {} for {}; a mix has one task", first, name_of(parts[0].task), other,
                 name_of(parts[index].task));
    if (parts[index].class_names != parts[0].class_names)
      fail_input("{} and {} have different classes; list both in dataset.path, in the place of dataset.mix", first,
                 other);
  }
}

}  // namespace

void refuse_training_on_held_out(std::span<const DatasetOptions> parts) {
  struct Use {
    const DatasetOptions* part;
    int64_t first, end;
    double held_out_share;
  };
  std::map<Path, std::vector<Use>> uses;
  const auto add = [&](const DatasetOptions& part, const DataSource& source, double held_out_share) {
    for (const DataFile& file : source.files) {
      std::vector<Use>& others = uses[std::filesystem::weakly_canonical(file.path)];
      for (const Use& other : others) {
        const bool is_same_range = other.first == file.first_record && other.end == file.end_record;
        const bool is_alike =
            other.held_out_share == held_out_share && (is_same_range || held_out_share == 0 || held_out_share == 1);
        if (other.part == &part || is_alike || other.first >= file.end_record || file.first_record >= other.end)
          continue;
        fail_input(
            "{}: one entry of dataset.mix holds out records of this that another trains; part them, as with split",
            file.path.string());
      }
      others.push_back({&part, file.first_record, file.end_record, held_out_share});
    }
  };
  for (const DatasetOptions& part : parts) {
    if (part.as_is) continue;
    const DataSource training = open_training_source(part, ignore_note);
    add(part, training, part.eval_fraction);
    if (!part.eval_paths.empty()) add(part, open_held_out_source(training, ignore_note), 1);
  }
}

std::vector<int64_t> mixed_counts(const DatasetOptions& options, std::span<const DatasetSummary> parts,
                                  const Notify& notify) {
  refuse_unlike_parts(options, parts);
  const auto rows_of = [&](size_t index) { return static_cast<double>(parts[index].totals.rows); };
  const auto weight_of = [&](size_t index) { return options.mix[index].weight.value_or(rows_of(index)); };
  double rows_for_weight = 0;
  for (size_t index = 0; index < parts.size(); ++index)
    rows_for_weight = std::max(rows_for_weight, rows_of(index) / weight_of(index));
  std::vector<int64_t> counts;
  for (size_t index = 0; index < parts.size(); ++index) {
    const double count = std::round(rows_for_weight * weight_of(index));
    const std::string name = options.mix[index].paths[0];
    if (!(count < 1e12))
      fail_input("{}: its weight in dataset.mix would repeat it for over a trillion rows; lower it", name);
    if (count > 1.05 * rows_of(index))
      notify(fmt::format("{}: to give it its weight, an epoch shows each of its rows {:.3g} times", name,
                         count / rows_of(index)));
    counts.push_back(static_cast<int64_t>(count));
  }
  return counts;
}

std::pair<size_t, int64_t> place_in_mixture(std::span<const int64_t> counts, int64_t row) {
  int64_t total = std::reduce(counts.begin(), counts.end());
  for (size_t part = 0;; total -= counts[part++]) {
    const auto before = [&](int64_t end) {
      return static_cast<int64_t>((__int128{end} * counts[part] + total - 1) / total);
    };
    if (before(row + 1) > before(row)) return {part, before(row)};
    row -= before(row);
  }
}

DatasetSummary mixed_summary(std::span<const DatasetSummary> parts, std::span<const int64_t> counts) {
  using Summary = DatasetSummary;
  Summary sum{.task = parts[0].task,
              .end_token = parts[0].end_token,
              .mask_token = parts[0].mask_token,
              .special_tokens = parts[0].special_tokens,
              .class_names = parts[0].class_names,
              .classes_are_numbered = parts[0].classes_are_numbered};
  for (size_t index = 0; index < parts.size(); ++index) {
    const Summary& part = parts[index];
    add_totals(part.totals, static_cast<double>(counts[index]) / static_cast<double>(part.totals.rows), sum.totals);
    add_totals(part.held_out, 1, sum.held_out);
    sum.estimated |= part.estimated;
    for (const auto member : {&Summary::files, &Summary::examples}) sum.*member += part.*member;
    for (const auto member : {&Summary::max_length, &Summary::longest_row, &Summary::max_target_length,
                              &Summary::longest_target, &Summary::longest_example})
      sum.*member = std::max(sum.*member, part.*member);
    for (size_t bin = 0; bin < sum.lengths.size(); ++bin)
      sum.lengths[bin] = {sum.lengths[bin].examples + part.lengths[bin].examples,
                          sum.lengths[bin].tokens + part.lengths[bin].tokens};
    if (!sum.end_of_turn_token) sum.end_of_turn_token = part.end_of_turn_token;
    for (const auto member : {&Summary::used_columns, &Summary::ignored_columns}) {
      for (const std::string& name : part.*member) add_once(name, sum.*member);
    }
  }
  return sum;
}

RowSource mixed_rows(std::vector<RowSource> parts, std::vector<int64_t> counts) {
  RowSource rows{std::reduce(counts.begin(), counts.end()),
                 {},
                 std::ranges::max(parts, {}, &RowSource::longest_row).longest_row,
                 std::ranges::max(parts, {}, &RowSource::longest_target).longest_target};
  rows.at = [parts = std::move(parts), counts = std::move(counts)](int64_t row) {
    const auto [part, index] = place_in_mixture(counts, row);
    return parts[part].at(index % parts[part].count);
  };
  return rows;
}

RowLength mixed_lengths(std::vector<RowLength> parts, std::vector<int64_t> sizes, std::vector<int64_t> counts) {
  return [parts = std::move(parts), sizes = std::move(sizes), counts = std::move(counts)](int64_t row) {
    const auto [part, index] = place_in_mixture(counts, row);
    return parts[part](index % sizes[part]);
  };
}

}  // namespace redco
