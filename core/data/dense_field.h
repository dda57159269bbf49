// What a user's own module asks of one column of its data.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

namespace redco {

// Some elements of a row are indices, as into an embedding or a list of classes.
struct IdRange {
  std::vector<int32_t> elements;
  int64_t count = 0;
  std::optional<int64_t> ignored;  // a value that is allowed besides
};

struct DenseField {
  std::string name;
  std::vector<int64_t> sizes;    // of one row
  std::vector<bool> is_dynamic;  // for each of those: whether the data may have another
  bool is_integer = false;
  bool is_padding_mask = false;  // the module is faster if each row's nonzero elements are one run
  bool is_read_whole = false;    // every rank needs all the batch's rows of it, to count labels
  std::vector<IdRange> ranges;

  int64_t width() const { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies{}); }
};

}  // namespace redco
