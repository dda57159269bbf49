// Boxes of indices: what a device or a file holds of a tensor, and what two of them have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace redco {

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  int64_t end() const { return begin + size; }
  bool operator==(const Range&) const = default;
};

// Cuts `whole` into `ways` pieces, and returns the one at `index`. No piece is larger than an earlier one, some may be
// empty, and their sizes depend only on the size of the whole. Long ranges are cut at multiples of 8, which tensor
// cores need.
Range piece_of(Range whole, int ways, int index);

// The same, into pieces of equal weight, where element i weighs min(i, ramp).
Range piece_of_ramp(Range whole, int ways, int index, int64_t ramp);

// One range for each dimension.
using Box = std::vector<Range>;

Box whole_box(std::span<const int64_t> sizes);
std::vector<int64_t> sizes_of(const Box& box);
int64_t element_count(const Box& box);
Box intersect(Box box, const Box& other);

// Where `part` starts in a row-major buffer that holds `whole`, in elements.
int64_t offset_within(const Box& part, const Box& whole);

// Whether `part` is one run of elements in that buffer.
bool is_contiguous_within(const Box& part, const Box& whole);

// Visits a box in row-major order, as smaller boxes of at most `most_elements` that are each contiguous in it.
void for_each_run(Box box, int64_t most_elements, const std::function<void(const Box& run)>& visit);

}  // namespace redco
