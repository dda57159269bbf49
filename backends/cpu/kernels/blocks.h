// Copies, transposes and products of blocks that fit in the cache: the parts of Contract and Attention.
#if defined(REDCO_CPU_BLOCKS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REDCO_CPU_BLOCKS_H
#undef REDCO_CPU_BLOCKS_H
#else
#define REDCO_CPU_BLOCKS_H
#endif

#include "backends/cpu/bf16_product.h"
#include "backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {

// The part of a product whose sums stay in registers. With the vectors of b and one of a, it nearly fills them.
constexpr int kTileRows = 6;
constexpr int kTileVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

constexpr int64_t kLineBytes = 64;

inline Matrix matrix_of(float* data, int64_t rows, int64_t columns, int64_t pitch) {
  return {reinterpret_cast<std::byte*>(data), DType::f32, rows, columns, pitch};
}

inline Matrix block_of(const Matrix& matrix, Bounds rows, Bounds columns) {
  return {(row_of(matrix, rows.begin) + columns.begin).data, matrix.dtype, rows.size(), columns.size(), matrix.pitch};
}

inline Matrix residual_of(const Product& product) {
  return {const_cast<std::byte*>(product.residual), product.c.dtype, product.m, product.n, product.c.pitch};
}

// Both fill the whole target. What lies outside the source counts as zero.
void copy_block(Matrix source, Matrix target, bool accumulate = false);
void transpose_block(Matrix source, Matrix target, bool accumulate = false);

// Starts to bring it into the second-level cache. The processor foresees rows that are far apart poorly.
void prefetch_block(Matrix block);

void multiply(const BlockProduct& product);

// Some of a product's result, on this thread, which has `scratch` to itself.
void multiply_part(const Product& product, Bounds rows, Bounds columns, std::byte* scratch);

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
