// Fits examples and running text into rows of at most max_length, and counts what that costs.
#pragma once

#include "core/data/examples.h"

namespace redco {

// The row is valid only during the call.
using EmitRow = std::function<void(const Row& row)>;

class RowCutter {
 public:
  RowCutter(int64_t max_length, std::optional<Overlong> overlong, EmitRow emit)
      : max_length_(max_length), overlong_(overlong), emit_(std::move(emit)) {}

  void add_example(const Example& example);

  // Running text fills rows across calls, and so across files, until `end_text` or an example.
  void add_text(std::span<const int32_t> ids);
  void end_text();

  const DatasetTotals& totals() const { return totals_; }
  int64_t longest_row() const { return longest_row_; }

 private:
  void add_row(const Row& row);

  int64_t max_length_;
  std::optional<Overlong> overlong_;
  EmitRow emit_;
  std::vector<int32_t> open_row_;
  DatasetTotals totals_;
  int64_t longest_row_ = 0;
};

}  // namespace redco
