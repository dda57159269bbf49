// CompactUpdate. A thread takes a block, so a warp's threads read neighbouring elements.
#pragma once

#include "backends/cuda/kernels/launch.cuh"
#include "core/device/compact_update_geometry.h"

namespace redco::cuda::kernels {

struct Moments {
  float first, second;
};

__device__ inline float first_moment_share(float code) {
  return code * fabsf(code) * (1 / (kLargestFirstCode * kLargestFirstCode));
}

__device__ inline float second_moment_share(float code) {
  const float root = code * code * (1 / (kLargestSecondCode * kLargestSecondCode));
  return root * root;
}

// One of the two codes around `exact`, by 16 random bits, such that the expected share is `share`.
template <float (*kShareOf)(float)>
__device__ float round_code(float exact, float largest, float share, uint32_t bits) {
  const float low = floorf(exact < largest - 1 ? exact : largest - 1);
  const float draw = (static_cast<float>(bits & 0xffffU) + 0.5F) * 0x1p-16F;
  return kShareOf(low) + draw * (kShareOf(low + 1) - kShareOf(low)) < share ? low + 1 : low;
}

__device__ inline Moments advanced(const CompactUpdateGeometry& g, int64_t at, float gradient, Moments scales) {
  const Moments old = g.first_scales == nullptr
                          ? Moments{reinterpret_cast<float*>(g.first)[at], reinterpret_cast<float*>(g.second)[at]}
                          : Moments{first_moment_share(reinterpret_cast<int8_t*>(g.first)[at]) * scales.first,
                                    second_moment_share(reinterpret_cast<uint8_t*>(g.second)[at]) * scales.second};
  return {g.beta1 * old.first + g.one_less_beta1 * gradient,
          g.beta2 * old.second + g.one_less_beta2 * gradient * gradient};
}

__device__ inline void store_moments(const CompactUpdateGeometry& g, int64_t at, Moments moments,
                                     Moments inverse_scales, uint32_t bits) {
  if (g.first_scales == nullptr) {
    reinterpret_cast<float*>(g.first)[at] = moments.first;
    reinterpret_cast<float*>(g.second)[at] = moments.second;
    return;
  }
  const Moments shares{fabsf(moments.first) * inverse_scales.first, moments.second * inverse_scales.second};
  const float first = round_code<first_moment_share>(kLargestFirstCode * sqrtf(shares.first), kLargestFirstCode,
                                                     shares.first, bits >> 16);
  const float second = round_code<second_moment_share>(kLargestSecondCode * sqrtf(sqrtf(shares.second)),
                                                       kLargestSecondCode, shares.second, mix(bits));
  reinterpret_cast<int8_t*>(g.first)[at] = static_cast<int8_t>(copysignf(first, moments.first));
  reinterpret_cast<uint8_t*>(g.second)[at] = static_cast<uint8_t>(second == 0 && shares.second > 0 ? 1 : second);
}

// Byte moments take two passes, of which the first finds the new scales.
static __global__ void update_blocks(const __grid_constant__ CompactUpdateGeometry g) {
  const int64_t block = thread_number();
  const float factor = *g.gradient_factor;
  if (block >= g.lines * g.width || isnan(factor)) return;
  const int64_t begin = block / g.width * g.length + block % g.width;
  const int64_t end = (block / g.width + 1) * g.length;
  Moments old_scales{};
  Moments inverse_scales{};
  if (g.first_scales != nullptr) {
    old_scales = {g.first_scales[block], g.second_scales[block]};
    Moments scales{};
    for (int64_t at = begin; at < end; at += g.width) {
      const Moments next = advanced(g, at, g.gradient[at] * factor, old_scales);
      scales = {fmaxf(scales.first, fabsf(next.first)), fmaxf(scales.second, next.second)};
    }
    g.first_scales[block] = scales.first;
    g.second_scales[block] = scales.second;
    inverse_scales = {scales.first > kLeastMomentScale ? 1 / scales.first : 0,
                      scales.second > kLeastMomentScale ? 1 / scales.second : 0};
  }

  const auto step = static_cast<float>(*g.step);
  const Moments gains{-1 / expm1f(step * g.log_beta1), -1 / expm1f(step * g.log_beta2)};
  const float rate = *g.rate;
  const uint64_t key = fold(g.key, *g.step);
  uint32_t index = global_index(g, begin);
  for (int64_t at = begin; at < end; at += g.width, index += g.block_stride) {
    const uint32_t bits = random_bits(key, index);
    float direction = g.gradient[at] * factor;
    if (g.first != nullptr) {
      const Moments next = advanced(g, at, direction, old_scales);
      direction = next.first * gains.first / (sqrtf(next.second * gains.second) + g.epsilon);
      store_moments(g, at, next, inverse_scales, bits);
    }
    const float old = as_real(load_word(g.parameter, at));
    const float weight = old - rate * (direction + g.weight_decay * old);
    const bool is_rounded = g.parameter.dtype == DType::bf16 && fabsf(weight) < INFINITY;
    store_word(g.parameter, at, is_rounded ? (as_word(weight) + (bits & 0xffffU)) & 0xffff0000U : as_word(weight));
  }
}

inline void run(Queue queue, const CompactUpdate& op, const KernelCall& call) {
  const CompactUpdateGeometry g = compact_update_geometry(op, call);
  launch(queue, update_blocks, thread_for_each(g.lines * g.width), g);
}

}  // namespace redco::cuda::kernels
