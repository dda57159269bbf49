// A product of small f32 blocks by the processor's bf16 dot product, which has twice the rate.
#pragma once

#include <cstdint>

namespace redco::cpu {

// c = a b + start, in f32. Rows of b, c and start are read and written in whole vectors.
struct BlockProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_row_stride, a_depth_stride;
  const float* b;
  int64_t b_pitch;
  float* c;
  int64_t c_pitch;
  const float* start = nullptr;  // may be c itself, or one row with a pitch of 0
  int64_t start_pitch = 0;
};

bool has_fast_bf16_dot();

// It rounds a and b to bf16, as tensor cores do. One of a's strides is 1, and vectors have 16 lanes. `scratch` has half
// the floats of a and b, with each size rounded up to a multiple of 32.
void multiply_in_bf16(const BlockProduct& product, float* scratch);

}  // namespace redco::cpu
