// The matrix products that oneDNN does not take: small ones, and bf16 on processors without it.
//
// A block of b is packed to stay in the second-level cache, and a few rows of a at a time
// are multiplied with all of it. Packing also widens bf16 to f32.
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/blocks.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

// Processors without AVX-512 have smaller caches.
constexpr int64_t kCachedFloats = kLanes == 16 ? kPackedFloats : kPackedFloats * 3 / 8;
constexpr int64_t kDeepest = kLanes == 16 ? kBlockDepth : kBlockDepth / 2;

// Calls visit(part) for the fewest nearly equal parts of a range that are at most `most` long, a multiple of `unit`.
template <typename Visit>
void for_blocks(Range range, int64_t most, int64_t unit, Visit visit) {
  const int64_t blocks = ceil_div(range.size(), most);
  for (int64_t index = 0; index < blocks; ++index) {
    const Range part = piece_of(range.size(), blocks, index, unit);
    visit(Range{range.begin + part.begin, range.begin + part.end});
  }
}

// One thread's share of a product.
class Multiplier {
 public:
  Multiplier(const Product& product, std::byte* workspace, int thread) : product_(product) {
    const ProductScratch scratch = product_scratch(product);
    packed_ = reinterpret_cast<float*>(workspace) + thread * scratch.total();
    strip_ = packed_ + scratch.packed;
    sums_ = strip_ + scratch.strip;
  }

  void run(Range rows, Range columns) {
    const int64_t depth = round_up(ceil_div(product_.k, ceil_div(product_.k, kDeepest)), kMaxLanes);
    const int64_t widest = std::min(kCachedFloats / depth / kTileColumns * kTileColumns, kBlockColumns);
    for_blocks(rows, kBlockRows, kStripRows, [&](Range block_rows) {
      for_blocks(columns, widest, kTileColumns, [&](Range block_columns) { compute(block_rows, block_columns); });
    });
  }

 private:
  void compute(Range rows, Range columns) {
    const Product& p = product_;
    const Matrix c = block_of(p.c, rows, columns);
    const int64_t width = round_up(c.columns, kLanes);
    const bool in_place = c.dtype == DType::f32 && c.columns == width && !(p.has_bias && p.accumulate);
    const Matrix sums = in_place ? c : matrix_of(sums_, c.rows, width, width);
    // The bias is widened into the first row of the scratch sums. If they are in use, it goes into all their rows.
    Matrix start = in_place && p.accumulate ? c : Matrix{};
    if (p.has_bias) {
      const Matrix bias{const_cast<std::byte*>(p.bias), p.a.dtype, c.rows, p.n, 0};
      start = in_place ? matrix_of(sums_, 1, width, 0) : sums;
      copy_block(block_of(bias, {0, c.rows}, columns), start);
    }
    for_blocks({0, p.k}, kDeepest, kMaxLanes, [&](Range depth) {
      pack(depth, columns);
      for (int64_t row = rows.begin; row < rows.end; row += kStripRows) {
        const Matrix a = read_strip({row, std::min(row + kStripRows, rows.end)}, depth);
        multiply_strip(a, sums, start, row - rows.begin);
      }
      start = sums;
    });
    if (!in_place) copy_block(sums, c, p.accumulate);
  }

  // Lays b out as panels of a tile's width, each of which is then read from one end to the other.
  void pack(Range depth, Range columns) {
    // Few rows at a time, so that b is read along them.
    const int64_t step = product_.b_transposed ? depth.size() : 8;
    for (int64_t first = 0; first < depth.size(); first += step) {
      const Range some{depth.begin + first, std::min(depth.begin + first + step, depth.end)};
      for (int64_t column = columns.begin; column < columns.end; column += kTileColumns) {
        const Range panel{column, std::min(column + kTileColumns, columns.end)};
        const int64_t width = round_up(panel.size(), kLanes);
        float* data = packed_ + (column - columns.begin) * depth.size() + first * width;
        const Matrix target = matrix_of(data, some.size(), width, width);
        if (product_.b_transposed) {
          transpose_block(block_of(product_.b, panel, some), target);
        } else {
          copy_block(block_of(product_.b, some, panel), target);
        }
      }
    }
  }

  // Some rows of a, as f32.
  Matrix read_strip(Range rows, Range depth) {
    const Matrix& a = product_.a;
    if (!product_.a_transposed && a.dtype == DType::f32) return block_of(a, rows, depth);
    // The odd pitch keeps the rows out of each other's cache sets.
    const Matrix strip = matrix_of(strip_, rows.size(), depth.size(), round_up(depth.size(), kMaxLanes) + kMaxLanes);
    if (product_.a_transposed) {
      transpose_block(block_of(a, depth, rows), strip);
    } else {
      copy_block(block_of(a, rows, depth), strip);
    }
    return strip;
  }

  void multiply_strip(const Matrix& a, const Matrix& sums, const Matrix& start, int64_t first_row) {
    const auto at = [](const Matrix& matrix, int64_t row, int64_t column) {
      return matrix.data == nullptr ? nullptr : reinterpret_cast<float*>(matrix.data) + row * matrix.pitch + column;
    };
    for (int64_t row = 0; row < a.rows; row += kTileRows) {
      for (int64_t column = 0; column < sums.columns; column += kTileColumns) {
        const int64_t width = std::min(kTileColumns, sums.columns - column);
        multiply({.rows = std::min<int64_t>(kTileRows, a.rows - row),
                  .columns = width,
                  .depth = a.columns,
                  .a = at(a, row, 0),
                  .a_row_stride = a.pitch,
                  .a_depth_stride = 1,
                  .b = packed_ + column * a.columns,
                  .b_pitch = width,
                  .c = at(sums, first_row + row, column),
                  .c_pitch = sums.pitch,
                  .start = at(start, first_row + row, column),
                  .start_pitch = start.pitch});
      }
    }
  }

  const Product& product_;
  float* packed_;
  float* strip_;
  float* sums_;
};

struct Grid {
  int64_t rows, columns;
};

// The cut of c between the threads that leaves the busiest with the least to do.
Grid choose_grid(const Product& product, int threads) {
  // Packing a column of b costs about as much as this many rows of products, and reading a row of a as many columns.
  constexpr int64_t kPackingRows = 24;
  constexpr int64_t kReadingColumns = 12;
  const int64_t pieces = piece_count(product.m * product.n * product.k / 16, threads);
  Grid best{1, 1};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t rows = 1; rows <= pieces; ++rows) {
    const Grid grid{rows, pieces / rows};
    const int64_t cost = (round_up(ceil_div(product.m, grid.rows), kTileRows) + kPackingRows) *
                         (round_up(ceil_div(product.n, grid.columns), kMaxLanes) + kReadingColumns);
    if (cost < least) std::tie(best, least) = std::pair(grid, cost);
  }
  return best;
}

}  // namespace

void run_contract(const Contract& /*op*/, const KernelCall& call, int threads) {
  const Product product = product_of(call);
  const Grid grid = choose_grid(product, threads);
  parallel_pieces(threads, grid.rows * grid.columns, [&](int64_t piece, int thread) {
    Multiplier(product, call.workspace, thread)
        .run(piece_of(product.m, grid.rows, piece / grid.columns, kTileRows),
             piece_of(product.n, grid.columns, piece % grid.columns, kMaxLanes));
  });
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(Contract, run_contract)
}  // namespace redco::cpu
#endif
