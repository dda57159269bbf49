// How the GPU's sums are cut into parts, and so how much workspace each kernel needs. No kernel adds floats atomically:
// blocks write partial sums, and a second launch adds those in a fixed order.
#pragma once

#include "core/device/geometry.h"
#include "core/device/target.h"

namespace redco {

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
