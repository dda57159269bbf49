// Boxes of indices: what a device holds of a tensor, and what two devices have in common.
#pragma once

#include <cstdint>
#include <vector>

namespace redco {

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  int64_t end() const { return begin + size; }
  bool operator==(const Range&) const = default;
};

// Piece `index` of `ways`. Sizes never grow with the index, may be 0, and depend only on the size of the whole.
// Long ranges are cut at multiples of 8, which tensor cores need.
Range piece_of(Range whole, int ways, int index);

// One range for each dimension.
using Box = std::vector<Range>;

int64_t element_count(const Box& box);
Box intersect(Box box, const Box& other);

// Where `part` starts in a row-major buffer that holds `whole`, in elements.
int64_t offset_within(const Box& part, const Box& whole);

// Whether `part` is one run of elements in that buffer.
bool is_contiguous_within(const Box& part, const Box& whole);

}  // namespace redco
