// The instruction multiplies pairs that lie along the depth, so both operands are first packed as 32-bit words of two.
#include "backends/cpu/bf16_product.h"

#include "core/base/error.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/units.h"

#define REDCO_BF16_DOT __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

namespace redco::cpu {
namespace {

constexpr int64_t kWordLanes = 16;
constexpr int kDotRows = 6;
constexpr int kDotVectors = 4;

// Lanes past `count` are zero.
REDCO_BF16_DOT __m512 load_first(const float* source, int64_t count) {
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << std::clamp<int64_t>(count, 0, kWordLanes)) - 1), source);
}

// For a matrix whose rows lie along the depth.
REDCO_BF16_DOT void pair_neighbours(const float* source, int64_t rows, int64_t depth, int64_t pitch, float* words,
                                    int64_t word_pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = 0; at < depth; at += 2 * kWordLanes) {
      const float* first = source + row * pitch + at;
      const __m512bh pairs =
          _mm512_cvtne2ps_pbh(load_first(first + kWordLanes, depth - at - kWordLanes), load_first(first, depth - at));
      _mm512_storeu_ps(words + row * word_pitch + at / 2, reinterpret_cast<__m512>(pairs));
    }
  }
}

// For one whose columns do.
REDCO_BF16_DOT void pair_rows(const float* source, int64_t depth, int64_t columns, int64_t pitch, float* words,
                              int64_t word_pitch) {
  const __m512i interleaving = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,  //
                                                23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t row = 0; row < depth; row += 2) {
    for (int64_t at = 0; at < columns; at += kWordLanes) {
      const float* first = source + row * pitch + at;
      const __m512bh both = _mm512_cvtne2ps_pbh(load_first(first + pitch, row + 1 < depth ? columns - at : 0),
                                                load_first(first, columns - at));
      _mm512_storeu_si512(words + row / 2 * word_pitch + at,
                          _mm512_permutexvar_epi16(interleaving, reinterpret_cast<__m512i>(both)));
    }
  }
}

template <int kRows, int kVectors>
REDCO_BF16_DOT void dot_tile(const BlockProduct& p, int64_t row, int64_t column) {
  const float* a = p.a + row * p.a_row_stride;
  const float* b = p.b + column;
  __m512 sums[kRows * kVectors];
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kVectors; ++at) {
    sums[at] =
        p.start == nullptr
            ? _mm512_setzero_ps()
            : _mm512_loadu_ps(p.start + (row + at / kVectors) * p.start_pitch + column + at % kVectors * kWordLanes);
  }
  for (int64_t left = p.depth; left > 0; --left, a += p.a_depth_stride, b += p.b_pitch) {
#pragma GCC unroll 24
    for (int at = 0; at < kRows * kVectors; ++at) {
      sums[at] =
          _mm512_dpbf16_ps(sums[at], reinterpret_cast<__m512bh>(_mm512_set1_ps(a[at / kVectors * p.a_row_stride])),
                           reinterpret_cast<__m512bh>(_mm512_loadu_ps(b + at % kVectors * kWordLanes)));
    }
  }
  float* const c = p.c + row * p.c_pitch + column;
  const int64_t c_pitch = p.c_pitch;
#pragma GCC unroll 24
  for (int at = 0; at < kRows * kVectors; ++at)
    _mm512_storeu_ps(c + at / kVectors * c_pitch + at % kVectors * kWordLanes, sums[at]);
}

template <int... kIndex>
constexpr auto list_dot_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&dot_tile<kIndex / kDotVectors + 1, kIndex % kDotVectors + 1>...};
}

// One for each size of tile, by rows and then by vectors.
constexpr auto kDotTiles = list_dot_tiles(std::make_integer_sequence<int, kDotRows * kDotVectors>());

}  // namespace

// Intel's processors have the instruction too, but at no more than the rate of f32.
bool has_fast_bf16_dot() { return __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") != 0; }

void multiply_in_bf16(const BlockProduct& product, float* scratch) {
  const BlockProduct& p = product;
  BlockProduct paired = p;
  paired.depth = ceil_div(p.depth, 2);
  paired.b = scratch;
  paired.b_pitch = round_up(p.columns, kWordLanes);
  pair_rows(p.b, p.depth, p.columns, p.b_pitch, scratch, paired.b_pitch);
  float* const a = scratch + paired.depth * paired.b_pitch;
  paired.a = a;
  if (p.a_depth_stride == 1) {
    paired.a_row_stride = round_up(paired.depth, kWordLanes);
    pair_neighbours(p.a, p.rows, p.depth, p.a_row_stride, a, paired.a_row_stride);
  } else {
    paired.a_depth_stride = round_up(p.rows, kWordLanes);
    pair_rows(p.a, p.depth, p.rows, p.a_depth_stride, a, paired.a_depth_stride);
  }
  for (int64_t column = 0; column < p.columns; column += kDotVectors * kWordLanes) {
    const int64_t vectors = std::min<int64_t>(kDotVectors, ceil_div(p.columns - column, kWordLanes));
    for (int64_t row = 0; row < p.rows; row += kDotRows)
      kDotTiles[(std::min<int64_t>(kDotRows, p.rows - row) - 1) * kDotVectors + vectors - 1](paired, row, column);
  }
}

}  // namespace redco::cpu
#else
namespace redco::cpu {

bool has_fast_bf16_dot() { return false; }

void multiply_in_bf16(const BlockProduct& /*product*/, float* /*scratch*/) {
  fail_internal("there is no bf16 dot product");
}

}  // namespace redco::cpu
#endif
