// A row of a data set, as the tasks read it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace redco {

constexpr int32_t kIgnoredLabel = -100;

class DenseRows;

// Its task's fields say what the values are. Labels for each token may be empty, if the task draws them as it trains.
struct Row {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;
  std::span<const int32_t> later_starts;  // in a row of several examples, where the second begins, and the third...
  int32_t pair_start = 0;                 // where the tokens of type 1 begin, or 0 if there are none
  std::string_view image;                 // its file's path
  std::vector<std::span<const int32_t>> extra_fields;
  const DenseRows* dense = nullptr;  // for a user's own module, it may instead be row `index` of these
  int64_t index = 0;

  int32_t examples() const { return static_cast<int32_t>(later_starts.size()) + 1; }

  // Where an example begins and ends.
  std::pair<int32_t, int32_t> range_of(int32_t example) const {
    return {example == 0 ? 0 : later_starts[example - 1],
            example + 1 < examples() ? later_starts[example] : static_cast<int32_t>(input_ids.size())};
  }
};

enum class Part : uint8_t { training, held_out };

// The number of tokens in a row, by its index. Those of a target count too, and an image counts as one.
using RowLength = std::function<int64_t(int64_t row)>;

}  // namespace redco
