#include "core/data/rows.h"

#include <algorithm>
#include <cmath>

#include "core/base/random.h"

namespace redco {
namespace {

// Nothing comes before an example's first token to predict it.
int64_t count_trained(const Row& row) {
  if (row.labels.empty()) return 0;
  int64_t trained = std::ssize(row.labels) - 1 - std::ranges::count(row.labels.subspan(1), kIgnoredLabel);
  for (const int32_t start : row.later_starts) trained -= row.labels[start] == kIgnoredLabel ? 0 : 1;
  return trained;
}

}  // namespace

// Of each stretch of 1 / fraction, one is held out, at a random place in it. So the share is exact, and sorted data is
// sampled evenly. No seed has a say, so that runs can be compared.
Part RowCutter::assign_part() {
  const int64_t index = state_.assigned++;
  const double fraction = options_.eval_fraction;
  if (fraction == 0) return Part::training;
  const auto start_of = [&](int64_t stretch) { return static_cast<int64_t>(std::min(stretch / fraction, 0x1p62)); };
  auto stretch = static_cast<int64_t>(static_cast<double>(index) * fraction);
  while (start_of(stretch + 1) <= index) ++stretch;
  const int64_t length = std::max<int64_t>(1, start_of(stretch + 1) - start_of(stretch));
  // The first is always held out, so that the smallest data has one.
  const int64_t chosen = stretch == 0 ? 0 : static_cast<int64_t>(fold(0, stretch) % length);
  return index == start_of(stretch) + chosen ? Part::held_out : Part::training;
}

void RowCutter::add_example(const Example& example) {
  end_text();
  const Part part = assign_part();
  DatasetTotals& totals = totals_of(part);
  const Row whole = example.row();
  const int64_t length = std::ssize(whole.input_ids);
  ++state_.examples;
  state_.longest_example = std::max(state_.longest_example, length);
  const auto add_from = [&](int64_t first) {
    const int64_t count = std::min(max_length_, length - first);
    add_piece(part, {whole.input_ids.subspan(first, count), whole.labels.subspan(first, count)});
  };
  if (length <= max_length_) return add_from(0);

  switch (options_.overlong.value_or(example.overlong_default)) {
    case Overlong::split:
      ++totals.split_examples;
      for (int64_t first = 0; first < length; first += max_length_) add_from(first);
      break;
    case Overlong::truncate:
      ++totals.truncated_examples;
      totals.lost_tokens += length - max_length_;
      add_from(0);
      break;
    case Overlong::drop:
      ++totals.dropped_examples;
      totals.lost_tokens += length;
      break;
    case Overlong::error:
      fail_at(example.place, fmt::format("this example has {} tokens, and max_length is {}; raise it, or set "
                                         "dataset.overlong to split, truncate or drop",
                                         format_count(length), format_count(max_length_)));
  }
}

// A pack takes examples in file order, until the next does not fit.
void RowCutter::add_piece(Part part, const Row& piece) {
  if (!options_.packing || count_trained(piece) == 0) return add_row(part, piece);
  OpenRow& pack = state_.packs[static_cast<size_t>(part)];
  if (std::ssize(pack.input_ids) + std::ssize(piece.input_ids) > max_length_) end_pack(part);
  if (!pack.input_ids.empty()) pack.later_starts.push_back(static_cast<int32_t>(pack.input_ids.size()));
  pack.input_ids.insert(pack.input_ids.end(), piece.input_ids.begin(), piece.input_ids.end());
  pack.labels.insert(pack.labels.end(), piece.labels.begin(), piece.labels.end());
}

void RowCutter::add_text(std::span<const int32_t> ids, bool opens_file) {
  end_packs();
  std::vector<int32_t>& open = state_.text.input_ids;
  if (options_.packing && opens_file && !open.empty())
    state_.text.later_starts.push_back(static_cast<int32_t>(open.size()));
  while (!ids.empty()) {
    const size_t count = std::min(ids.size(), max_length_ - open.size());
    open.insert(open.end(), ids.begin(), ids.begin() + count);
    ids = ids.subspan(count);
    if (std::ssize(open) == max_length_) end_text();
  }
}

void RowCutter::finish() {
  end_text();
  end_packs();
}

void RowCutter::end_text() {
  OpenRow& text = state_.text;
  if (!text.input_ids.empty()) add_row(assign_part(), {text.input_ids, text.input_ids, text.later_starts});
  text.input_ids.clear();
  text.later_starts.clear();
}

void RowCutter::end_packs() {
  for (const Part part : {Part::training, Part::held_out}) end_pack(part);
}

void RowCutter::end_pack(Part part) {
  OpenRow& pack = state_.packs[static_cast<size_t>(part)];
  if (!pack.input_ids.empty()) add_row(part, {pack.input_ids, pack.labels, pack.later_starts});
  pack = {};
}

void RowCutter::add_row(Part part, const Row& row) {
  DatasetTotals& totals = totals_of(part);
  const int64_t trained_tokens = count_trained(row);
  if (trained_tokens == 0) {
    ++totals.skipped_rows;
    return;
  }
  ++totals.rows;
  totals.tokens += std::ssize(row.input_ids);
  totals.trained_tokens += trained_tokens;
  state_.longest_row = std::max<int64_t>(state_.longest_row, std::ssize(row.input_ids));
  emit_(part, row);
}

}  // namespace redco
