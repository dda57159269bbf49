// NF4 (Dettmers and others, 2023), as bitsandbytes has it.
//
// A tensor is cut into blocks in row-major order. Each element is one of 16 levels times its block's scale. With double
// quantization, that scale is one of 256 levels times the scale of its group of blocks, plus an offset.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace redco {

constexpr int64_t kNf4Block = 64;
constexpr int64_t kNf4Group = 256;  // blocks

// Quantiles of the normal distribution.
inline constexpr std::array<float, 16> kNf4Levels{-1.0F,
                                                  -0.6961928009986877F,
                                                  -0.5250730514526367F,
                                                  -0.39491748809814453F,
                                                  -0.28444138169288635F,
                                                  -0.18477343022823334F,
                                                  -0.09105003625154495F,
                                                  0.0F,
                                                  0.07958029955625534F,
                                                  0.16093020141124725F,
                                                  0.24611230194568634F,
                                                  0.33791524171829224F,
                                                  0.44070982933044434F,
                                                  0.5626170039176941F,
                                                  0.7229568362236023F,
                                                  1.0F};

// In rising order, from near -1 to 1.
const std::array<float, 256>& nf4_scale_levels();

// The nearest level to a value in a block with this scale.
uint8_t nf4_code(float value, float scale);

struct Nf4Scales {
  std::vector<float> of_blocks;
  // With double quantization, what those come from.
  std::vector<uint8_t> codes;
  std::vector<float> of_groups;
  float offset = 0;
};

// From each block's largest magnitude.
Nf4Scales quantize_scales(const std::vector<float>& magnitudes);

}  // namespace redco
