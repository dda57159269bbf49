// How the GPU's sums are cut into parts, and so how much workspace each kernel needs. No kernel adds floats atomically:
// blocks write partial sums, and a second launch adds those in a fixed order.
#pragma once

#include "core/device/geometry.h"
#include "core/device/target.h"

namespace redco {

// A block of CachedAttention takes so many heads, and so many slots at a time. `cuda_slot_shares` blocks share one
// query's slots.
constexpr int64_t kCudaCachedHeads = 8;
constexpr int64_t kCudaCachedSlots = 256;
int64_t cuda_slot_shares(const CachedAttentionGeometry& geometry);

// The gradient of a convolution's taps is first summed over so many slices of the tokens.
int64_t cuda_tap_slices(const ConvolutionGeometry& geometry);

int64_t cuda_workspace_bytes(const Target& target, const KernelCall& call);

// What cuBLASLt may use.
int64_t cuda_product_workspace_bytes(const Target& target, const Product& product);

// The parts of a Reduce's reduced dimension. With one, it needs no second launch.
int64_t cuda_reduce_slices(const ReduceGeometry& geometry);

// The groups of rows that each give a partial gradient of a norm's weight.
int64_t cuda_norm_row_groups(int64_t rows);

// The elements of a SumSquares that give one partial sum.
constexpr int64_t kCudaSumSquaresChunk = 16384;

}  // namespace redco
