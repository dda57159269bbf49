// What the CPU's and the GPU's kernels for CompactUpdate share.
#pragma once

#include "core/base/random.h"
#include "core/device/portable_kernels.h"
#include "core/ir/ops/fused/update.h"

namespace redco {

constexpr float kLargestFirstCode = 127;
constexpr float kLargestSecondCode = 255;
constexpr float kLeastMomentScale = 1e-36F;  // a block below this holds zeros

// The tensor is `lines` of `length` elements. Every `width`th element of a line is in the same block.
struct CompactUpdateGeometry {
  const float* rate;
  const int32_t* step;
  const float* gradient_factor;
  float beta1, one_less_beta1, log_beta1, beta2, one_less_beta2, log_beta2, epsilon, weight_decay;
  uint64_t key;

  float* gradient;
  WordArray parameter;
  std::byte *first, *second;            // null without moments
  float *first_scales, *second_scales;  // null if those are floats
  int64_t lines, length, width;

  // From an element's place here to its global index.
  int rank;
  int64_t sizes[kMaxRank], strides[kMaxRank];
  int64_t origin, block_stride;
};

CompactUpdateGeometry compact_update_geometry(const CompactUpdate& op, const KernelCall& call);

// Its lowest 32 bits, which is what the random draws follow.
REDCO_PORTABLE uint32_t global_index(const CompactUpdateGeometry& g, int64_t at) {
  int64_t index = g.origin;
  for (int dim = g.rank - 1; dim >= 0; at /= g.sizes[dim--]) index += at % g.sizes[dim] * g.strides[dim];
  return static_cast<uint32_t>(index);
}

}  // namespace redco
