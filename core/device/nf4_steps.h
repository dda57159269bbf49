// What the CPU's and the GPU's kernels for Dequantize share. An item of work is a run of one row's bytes.
#pragma once

#include "core/base/nf4.h"
#include "core/device/geometry.h"
#include "core/ir/ops/fused/dequantize.h"

namespace redco {

constexpr int kNf4Run = 16;

// With adjacent dimensions merged where they can be. An "element" is a place in the order of the blocks.
struct Nf4Geometry {
  int64_t count;  // of items
  int rank;
  int odd_dim;  // the packed one, if its last bytes have no high half; else -1
  int64_t sizes[kMaxRank], target_strides[kMaxRank], element_strides[kMaxRank];
  int64_t first_element, first_block, first_group;
  int64_t high_target, high_element;  // how much further on a byte's high half lies
  const uint8_t* codes;
  const std::byte* scales;
  const float* group_scales;  // null if `scales` are floats
  std::byte* target;
  float levels[16];
  float scale_levels[256];
};

Nf4Geometry nf4_geometry(const Dequantize& op, const KernelCall& call);

struct Nf4Run {
  int64_t code, target, element;
  int low_count, high_count;
};

REDCO_PORTABLE Nf4Run nf4_run(const Nf4Geometry& g, int64_t item) {
  const int last = g.rank - 1;
  const int64_t runs = (g.sizes[last] + kNf4Run - 1) / kNf4Run;
  int64_t row = item / runs;
  const int64_t column = (item - row * runs) * kNf4Run;
  const int64_t left = g.sizes[last] - column;
  const int count = left < kNf4Run ? static_cast<int>(left) : kNf4Run;
  Nf4Run run{row * g.sizes[last] + column, column, g.first_element + column * g.element_strides[last], count,
             g.odd_dim == last && left <= kNf4Run ? count - 1 : count};
  for (int dim = last - 1; dim >= 0; --dim) {
    const int64_t index = dim == 0 ? row : row % g.sizes[dim];
    if (dim > 0) row /= g.sizes[dim];
    run.target += index * g.target_strides[dim];
    run.element += index * g.element_strides[dim];
    if (dim == g.odd_dim && index + 1 == g.sizes[dim]) run.high_count = 0;
  }
  return run;
}

REDCO_PORTABLE float nf4_scale(const Nf4Geometry& g, int64_t element) {
  const int64_t block = element / kNf4Block;
  if (g.group_scales == nullptr) return reinterpret_cast<const float*>(g.scales)[block - g.first_block];
  const float* group = g.group_scales + 2 * (block / kNf4Group - g.first_group);
  return g.scale_levels[static_cast<uint8_t>(g.scales[block - g.first_block])] * group[0] + group[1];
}

// Whether `count` columns from this element on share a scale, as they do in any matrix of the usual sizes.
REDCO_PORTABLE bool lies_in_one_block(const Nf4Geometry& g, int64_t element, int count) {
  return element % kNf4Block + (count - 1) * g.element_strides[g.rank - 1] < kNf4Block;
}

}  // namespace redco
