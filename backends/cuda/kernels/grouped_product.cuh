// A product for each expert, whose sizes only the device knows. The grid is for the worst routing, and the blocks that
// have no part in this one end at once.
#pragma once

#include "backends/cuda/kernels/tensor_cores.cuh"
#include "core/device/expert_steps.h"

namespace redco::cuda::kernels {

// For fp32, and for sizes that tensor cores cannot take. A thread for each element of the result.
static __global__ void plain_grouped_product(const __grid_constant__ GroupedProduct grouped) {
  const Routes& routes = grouped.routes;
  const int64_t column = thread_number() % grouped.all.n;
  const int64_t line = thread_number() / grouped.all.n;
  const bool sums_rows = grouped.all.a_transposed;
  if (line >= (sums_rows ? routes.experts * grouped.all.m : routes.offsets[routes.experts])) return;
  const int64_t expert = sums_rows ? line / grouped.all.m : expert_of_row(routes, line);
  const int64_t row = sums_rows ? line % grouped.all.m : line - routes.offsets[expert];
  const Product p = product_of_expert(grouped, expert);
  const auto element = [](const Matrix& matrix, int64_t i, int64_t j, bool transposed) {
    return as_real(load_word({matrix.data, matrix.dtype}, transposed ? j * matrix.pitch + i : i * matrix.pitch + j));
  };
  float total = 0;
  for (int64_t term = 0; term < p.k; ++term)
    total += element(p.a, row, term, p.a_transposed) * element(p.b, term, column, p.b_transposed);
  if (p.accumulate) total += element(p.c, row, column, false);
  store_word({p.c.data, p.c.dtype}, row * p.c.pitch + column, as_word(total));
}

// A block makes a square of the result, and each of its four warps a quarter of that.
constexpr int kSquareSide = kExpertTileRows;
constexpr int kWarpSide = kSquareSide / 2;
constexpr int kSlabElements = kSquareSide * kPanelWidth;

// 64 terms of a square's rows or columns, in shared memory. They lie as in the operand.
template <bool kTermsFirst>
struct Slab {
  SharedTile<kTermsFirst ? kPanelWidth : kSquareSide> tile;

  __device__ explicit Slab(BFloat16* data) : tile{data, kTermsFirst ? kSquareSide / kPanelWidth : 1} {}

  __device__ void fetch(const Matrix& operand, int first, int first_term) const {
    const int column = kTermsFirst ? first : first_term;
    tile.fetch({reinterpret_cast<const BFloat16*>(operand.data) + column, operand.pitch,
                static_cast<int>(operand.columns) - column},
               kTermsFirst ? first_term : first, static_cast<int>(operand.rows));
  }

  // Four 8 x 8 matrices. This lane's is that of the eight lines from `line` on, and the eight terms from `term` on.
  __device__ uint4 matrices(int line, int term) const {
    const int own = lane_number() % 8;
    if constexpr (kTermsFirst) {
      return load_matrices_transposed(tile.at(line / kPanelWidth, term + own, line % kPanelWidth / kWidePack));
    } else {
      return load_matrices(tile.at(0, line + own, term / kWidePack));
    }
  }
};

// The expert that has this tile of rows, which is below their number.
__device__ inline int expert_of_tile(const Routes& routes, int tile) {
  int begin = 0;
  for (auto end = static_cast<int>(routes.experts); end - begin > 1;) {
    const int middle = (begin + end) / 2;
    if (routes.tile_offsets[middle] <= tile) {
      begin = middle;
    } else {
      end = middle;
    }
  }
  return begin;
}

__device__ inline void store_pair(const Product& p, int row, int column, float low, float high) {
  if (row >= p.m || column >= p.n) return;
  const int64_t at = row * p.c.pitch + column;
  if (p.accumulate) {
    low += as_real(load_word({p.c.data, p.c.dtype}, at));
    high += as_real(load_word({p.c.data, p.c.dtype}, at + 1));
  }
  if (p.c.dtype == DType::bf16) {
    reinterpret_cast<uint32_t*>(p.c.data)[at / 2] = round_pair(low, high);
  } else {
    reinterpret_cast<float*>(p.c.data)[at] = low;
    reinterpret_cast<float*>(p.c.data)[at + 1] = high;
  }
}

// The next slabs arrive while these are multiplied.
template <bool kSumsRows, bool kTransposedB>
__global__ __launch_bounds__(kTileThreads, 2) void grouped_squares(const __grid_constant__ GroupedProduct grouped) {
  const Routes& routes = grouped.routes;
  const auto across = static_cast<unsigned>(ceil_div(grouped.all.n, kSquareSide));
  const auto down = static_cast<int>(ceil_div(grouped.all.m, kSquareSide));
  const auto tile = static_cast<int>(blockIdx.x / across);
  if (!kSumsRows && tile >= routes.tile_offsets[routes.experts]) return;
  const int expert = kSumsRows ? tile / down : expert_of_tile(routes, tile);
  const int first_row = kSquareSide * (kSumsRows ? tile % down : tile - routes.tile_offsets[expert]);
  const int first_column = kSquareSide * static_cast<int>(blockIdx.x % across);
  const Product p = product_of_expert(grouped, expert);
  if (p.k == 0 && p.accumulate) return;

  auto* const shared = static_cast<BFloat16*>(dynamic_shared_memory());
  const auto a_at = [&](int term) { return Slab<kSumsRows>(shared + term / kPanelWidth % 2 * 2 * kSlabElements); };
  const auto b_at = [&](int term) { return Slab<!kTransposedB>(a_at(term).tile.data + kSlabElements); };
  const auto fetch = [&](int term) {
    if (term >= p.k) return;
    a_at(term).fetch(p.a, first_row, term);
    b_at(term).fetch(p.b, first_column, term);
  };
  const int warp_row = static_cast<int>(threadIdx.x / kWarp / 2) * kWarpSide;
  const int warp_column = static_cast<int>(threadIdx.x / kWarp % 2) * kWarpSide;
  const bool takes_part = first_row + warp_row < p.m && first_column + warp_column < p.n;
  const int odd = lane_number() / 8 % 2 * 8;
  const int late = lane_number() / 16 * 8;

  Sums<kWarpSide> sums[kWarpSide / kWarpRows];
  fetch(0);
  for (int term = 0; term < p.k; term += kPanelWidth) {
    wait_for_copies();
    __syncthreads();
    fetch(term + kPanelWidth);
#pragma unroll 1
    for (int step = 0; takes_part && step < kPanelWidth && term + step < p.k; step += 16) {
      uint4 left[kWarpSide / kWarpRows];
#pragma unroll
      for (int i = 0; i < kWarpSide / kWarpRows; ++i)
        left[i] = a_at(term).matrices(warp_row + kWarpRows * i + odd, step + late);
#pragma unroll
      for (int piece = 0; piece < kWarpSide / 8; piece += 2) {
        const uint4 right = b_at(term).matrices(warp_column + 8 * piece + late, step + odd);
#pragma unroll
        for (int i = 0; i < kWarpSide / kWarpRows; ++i) {
          multiply_add(sums[i].pieces[piece], left[i], right.x, right.y);
          multiply_add(sums[i].pieces[piece + 1], left[i], right.z, right.w);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kWarpSide / kWarpRows; ++i) {
#pragma unroll
    for (int number = 0; number < kWarpSide / 2; number += 2) {
      const Element at{number};
      store_pair(p, first_row + warp_row + kWarpRows * i + lane_number() / 4 + 8 * at.half(),
                 first_column + warp_column + at.column(), sums[i][at], sums[i][{number + 1}]);
    }
  }
}

inline void multiply_grouped(Queue queue, const GroupedProduct& grouped) {
  const Product& p = grouped.all;
  const int64_t experts = grouped.routes.experts;
  const auto suits_tensor_cores = [](const Matrix& operand) {
    return operand.dtype == DType::bf16 && operand.pitch % kWidePack == 0 &&
           reinterpret_cast<uintptr_t>(operand.data) % kVectorBytes == 0;
  };
  if (!suits_tensor_cores(p.a) || !suits_tensor_cores(p.b) || p.n % 2 != 0)
    return launch(queue, plain_grouped_product, thread_for_each((p.a_transposed ? experts : 1) * p.m * p.n), grouped);
  // Each expert's last tile of rows may be partly empty.
  const int64_t tiles = p.a_transposed ? experts * ceil_div(p.m, kSquareSide) : p.m / kSquareSide + experts;
  auto* kernel = p.b_transposed ? grouped_squares<false, true> : grouped_squares<false, false>;
  launch(queue, p.a_transposed ? grouped_squares<true, false> : kernel,
         {tiles * ceil_div(p.n, kSquareSide), kTileThreads, 4 * kSlabElements * static_cast<int>(sizeof(BFloat16))},
         grouped);
}

}  // namespace redco::cuda::kernels
