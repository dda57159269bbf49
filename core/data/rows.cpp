#include "core/data/rows.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {

void RowCutter::add_example(const Example& example) {
  end_text();
  const Row whole = example.row();
  const int64_t length = std::ssize(whole.input_ids);
  const auto add_part = [&](int64_t first) {
    const int64_t count = std::min(max_length_, length - first);
    add_row({whole.input_ids.subspan(first, count), whole.labels.subspan(first, count)});
  };
  if (length <= max_length_) return add_part(0);

  switch (overlong_.value_or(example.overlong_default)) {
    case Overlong::split:
      ++totals_.split_examples;
      for (int64_t first = 0; first < length; first += max_length_) add_part(first);
      break;
    case Overlong::truncate:
      ++totals_.truncated_examples;
      totals_.lost_tokens += length - max_length_;
      add_part(0);
      break;
    case Overlong::drop:
      ++totals_.dropped_examples;
      totals_.lost_tokens += length;
      break;
    case Overlong::error:
      fail_at(example.place, fmt::format("this example has {} tokens, and max_length is {}; raise it, or set "
                                         "dataset.overlong to split, truncate or drop",
                                         format_count(length), format_count(max_length_)));
  }
}

void RowCutter::add_text(std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    open_row_.push_back(id);
    if (std::ssize(open_row_) == max_length_) end_text();
  }
}

void RowCutter::end_text() {
  if (!open_row_.empty()) add_row({open_row_, open_row_});
  open_row_.clear();
}

void RowCutter::add_row(const Row& row) {
  // Nothing comes before a row's first token to predict it.
  const std::span<const int32_t> targets = row.labels.subspan(row.labels.empty() ? 0 : 1);
  const int64_t trained_tokens = std::ssize(targets) - std::ranges::count(targets, kIgnoredLabel);
  if (trained_tokens == 0) {
    ++totals_.skipped_rows;
    return;
  }
  ++totals_.rows;
  totals_.tokens += std::ssize(row.input_ids);
  totals_.trained_tokens += trained_tokens;
  longest_row_ = std::max<int64_t>(longest_row_, std::ssize(row.input_ids));
  emit_(row);
}

}  // namespace redco
