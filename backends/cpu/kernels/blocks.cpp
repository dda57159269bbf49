// Each instruction set's own copy of the functions in blocks.h.
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/blocks.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/blocks.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

// Parting even elements from odd ones rotates the bits of each element's index by one. Half of a full turn swaps the
// row's bits with the column's.
HWY_INLINE void transpose_square(const float* source, int64_t source_pitch, float* target, int64_t target_pitch) {
  Vector rows[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(kFloats, source + i * source_pitch);
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes; bit *= 2) {
    Vector parted[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      parted[i] = ConcatEven(kFloats, rows[2 * i + 1], rows[2 * i]);
      parted[i + kLanes / 2] = ConcatOdd(kFloats, rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = parted[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) StoreU(rows[i], kFloats, target + i * target_pitch);
}

// It may be cut short by the matrix's edges, or be empty.
Matrix square_at(const Matrix& matrix, int64_t row, int64_t column) {
  return block_of(matrix, {row, std::clamp(matrix.rows, row, row + kLanes)},
                  {column, std::clamp(matrix.columns, column, column + kLanes)});
}

bool is_plain_square(const Matrix& matrix) {
  return matrix.dtype == DType::f32 && matrix.rows == kLanes && matrix.columns == kLanes;
}

template <int kRows, int kVectors>
void multiply_tile(const BlockProduct& p, int64_t row, int64_t column) {
  const float* a = p.a + row * p.a_row_stride;
  const float* b = p.b + column;
  float* c = p.c + row * p.c_pitch + column;
  const int64_t c_pitch = p.c_pitch;
  Vector sums[kRows][kVectors];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = zeros();
      __builtin_prefetch(c + i * c_pitch + j * kLanes);
    }
  }
#pragma GCC unroll 2
  for (int64_t left = p.depth; left > 0; --left, a += p.a_depth_stride, b += p.b_pitch) {
    Vector b_row[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(kFloats, b + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Vector factor = splat(a[i * p.a_row_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = MulAdd(factor, b_row[j], sums[i][j]);
    }
  }
  if (p.start != nullptr) {
    const float* start = p.start + row * p.start_pitch + column;
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] += hn::LoadU(kFloats, start + i * p.start_pitch + j * kLanes);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) StoreU(sums[i][j], kFloats, c + i * c_pitch + j * kLanes);
  }
}

template <int... kIndex>
constexpr auto tile_kernels(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

// One for each size of tile, by rows and then by vectors.
constexpr auto kTileKernels = tile_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());

}  // namespace

void copy_block(const Matrix& source, const Matrix& target, bool accumulate) {
  const int64_t shared_rows = std::min(source.rows, target.rows);
  const int64_t shared_columns = std::min(source.columns, target.columns);
  for (int64_t row = 0; row < target.rows; ++row) {
    const Elements from = row_of(source, row);
    const Elements to = row_of(target, row);
    const int64_t count = row < shared_rows ? shared_columns : 0;
    if (count < target.columns && !accumulate) fill(0, to, {count / kLanes * kLanes, target.columns});
    for_vectors(count, [&](Lanes at) { store(load(from, at), to, at, accumulate); });
  }
}

void transpose_block(const Matrix& source, const Matrix& target, bool accumulate) {
  // Squares that are cut short, or are of bf16, pass through here.
  HWY_ALIGN float staged[kLanes * kLanes];
  const Matrix stage = matrix_of(staged, kLanes, kLanes, kLanes);
  for (int64_t row = 0; row < target.columns; row += kLanes) {
    for (int64_t column = 0; column < target.rows; column += kLanes) {
      const Matrix from = square_at(source, row, column);
      const Matrix to = square_at(target, column, row);
      const bool reads_in_place = is_plain_square(from);
      const bool writes_in_place = is_plain_square(to) && !accumulate;
      if (!reads_in_place) copy_block(from, stage);
      transpose_square(
          reads_in_place ? reinterpret_cast<float*>(from.data) : staged, reads_in_place ? from.pitch : kLanes,
          writes_in_place ? reinterpret_cast<float*>(to.data) : staged, writes_in_place ? to.pitch : kLanes);
      if (!writes_in_place) copy_block(stage, to, accumulate);
    }
  }
}

void multiply(const BlockProduct& product) {
  for (int64_t column = 0; column < product.columns; column += kTileColumns) {
    const int64_t vectors = std::min<int64_t>(kTileVectors, ceil_div(product.columns - column, kLanes));
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, product.rows - row);
      kTileKernels[(rows - 1) * kTileVectors + vectors - 1](product, row, column);
    }
  }
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
