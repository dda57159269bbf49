// Randomness as a pure function of a key and coordinates, so that no draw depends on who makes it, or when.
#pragma once

#include <cstdint>

#include "core/base/portable.h"

namespace redco {

// Each use of the job's seed derives a key of its own from it, so that the uses are independent.
enum class RandomUse : uint64_t { initial_weights = 1, dropout, data_order, masking, sampling, rounding, updates };

// A new key from a key and one coordinate: a SplitMix64 step.
REDCO_PORTABLE uint64_t fold(uint64_t key, uint64_t coordinate) {
  uint64_t z = key + (coordinate + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

REDCO_PORTABLE uint64_t random_key(uint64_t seed, RandomUse use) {
  return fold(fold(0, seed), static_cast<uint64_t>(use));
}

constexpr uint32_t kMixFirst = 0x7feb352dU;
constexpr uint32_t kMixSecond = 0x846ca68bU;

// Wellons' "lowbias32" permutation.
REDCO_PORTABLE uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * kMixFirst;
  x = (x ^ (x >> 15)) * kMixSecond;
  return x ^ (x >> 16);
}

// 32 random bits for one element of a tensor. `row_key` has every coordinate but the last folded in, outermost first.
// The last, `column`, is mixed in with 32-bit arithmetic alone, so that a loop over a row can be vectorised.
REDCO_PORTABLE uint32_t random_bits(uint64_t row_key, uint32_t column) {
  return mix(mix(column + static_cast<uint32_t>(row_key)) ^ static_cast<uint32_t>(row_key >> 32));
}

// Dropout keeps an element when its bits are at least this. `probability` is below 1.
REDCO_PORTABLE uint32_t drop_threshold(float probability) {
  return static_cast<uint32_t>(static_cast<double>(probability) * 4294967296.0);
}

// Standard normal draws for columns [first_column, first_column + count) of a row.
void fill_normal(uint64_t row_key, int64_t first_column, int64_t count, float* target);

}  // namespace redco
