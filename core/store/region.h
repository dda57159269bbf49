// A strided piece of a tensor in a file, and its transfer to and from dense floats.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/box.h"
#include "core/base/dtype.h"
#include "core/base/file.h"
#include "core/base/units.h"
#include "core/ir/state.h"

namespace redco {

// Element (i, j, ...) of the region is element `offset + i * strides[0] + j * strides[1] + ...` of the file's tensor.
// The keys of GPT-2's [768, 2304] c_attn are {768, {768, 768}, {2304, 1}}, or with strides {1, 2304}, their transpose.
struct Region {
  int64_t offset = 0;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

// The most memory that one transfer allocates.
constexpr int64_t kRegionStagingBytes = 2 * kMiB;

Region whole_region(std::span<const int64_t> shape);

// Where a box of a parameter lies in its tensor of a model's files.
Region region_of(const StoredAs& stored, const Box& box);

int64_t element_count(const Region& region);

// Calls visit(place among the floats, element of the tensor), in row-major order.
template <typename Visit>
void for_each_element(const Region& region, const Visit& visit) {
  const int64_t run = region.sizes.empty() ? 1 : region.sizes.back();
  const int64_t stride = region.sizes.empty() ? 1 : region.strides.back();
  for (int64_t place = 0, count = element_count(region); place < count; place += run) {
    int64_t start = region.offset;
    for (int64_t dim = std::ssize(region.sizes) - 2, rest = place / run; dim >= 0; rest /= region.sizes[dim--])
      start += rest % region.sizes[dim] * region.strides[dim];
    for (int64_t index = 0; index < run; ++index) visit(place + index, start + index * stride);
  }
}

// Whether the region stays within a tensor of so many elements.
bool lies_within(const Region& region, int64_t tensor_elements);

// The tensor starts at `start_byte`. The floats are dense, and row-major over the region's sizes.
void read_region(const File& file, int64_t start_byte, DType dtype, const Region& region, float* target);

// The elements as the file has them. The region's strides must fall, as those of a box of a row-major tensor do.
void read_region_bytes(const File& file, int64_t start_byte, DType dtype, const Region& region, std::byte* target);

// Touches no byte outside the region, so other threads may write the rest of the tensor meanwhile.
void write_region(const File& file, int64_t start_byte, DType dtype, const Region& region, const float* source);

}  // namespace redco
