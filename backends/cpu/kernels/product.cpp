// The matrix product, after Goto and van de Geijn (2008).
//
// Packing an operand also widens bf16 to f32. A packed block of b stays in the second-level cache, and a panel of
// a few rows of a stays in the first while it is multiplied with all of that block. Meanwhile the next block of b is
// fetched, since it is mostly a weight that comes from main memory.
#include <cstring>
#include <limits>
#include <utility>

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

Bounds shifted(Bounds range, int64_t by) { return {range.begin + by, range.end + by}; }

// Calls visit(part) for the fewest nearly equal parts of a range that are at most `most` long, a multiple of `unit`.
template <typename Visit>
void for_blocks(Bounds range, int64_t most, int64_t unit, Visit visit) {
  const int64_t blocks = ceil_div(range.size(), most);
  for (int64_t index = 0; index < blocks; ++index)
    visit(shifted(piece_of(range.size(), blocks, index, unit), range.begin));
}

// Asks for a block's cache lines, a few at a time.
class Prefetcher {
 public:
  Prefetcher(const Matrix& block, int64_t turns)
      : row_(block.data),
        rows_left_(block.columns > 0 ? block.rows : 0),
        row_bytes_(block.columns * element_bytes(block.dtype)),
        pitch_bytes_(block.pitch * element_bytes(block.dtype)),
        lines_in_turn_(std::min(ceil_div(block.rows * ceil_div(row_bytes_, kLineBytes), turns), kMostLinesInTurn)) {}

  HWY_INLINE void take_turn() {
    for (int64_t line = 0; line < lines_in_turn_ && rows_left_ > 0; ++line) {
      __builtin_prefetch(row_ + at_, 0, 2);
      if ((at_ += kLineBytes) < row_bytes_) continue;
      row_ += pitch_bytes_;
      at_ = 0;
      --rows_left_;
    }
  }

 private:
  static constexpr int64_t kMostLinesInTurn = 16;  // more would wait for each other

  const std::byte* row_;
  int64_t rows_left_, row_bytes_, pitch_bytes_, lines_in_turn_;
  int64_t at_ = 0;
};

// c = a b + start for one whole tile, from a panel of each. That of a has kTileRows elements for each step of the
// depth, or if it is by rows, lies as a matrix does.
template <bool kByRows>
HWY_NOINLINE void multiply_panels(int64_t depth, const float* a, int64_t a_pitch, const float* b, float* c,
                                  int64_t c_pitch, const float* start, int64_t start_pitch) {
  Vector sums[kTileRows][kTileVectors];
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) sums[i][j] = zeros();
#pragma GCC unroll 4
    for (int j = 0; j < kTileColumns; j += kLineBytes / sizeof(float)) __builtin_prefetch(c + i * c_pitch + j);
  }
#pragma GCC unroll 4
  for (const float* const end = b + depth * kTileColumns; b != end; a += kByRows ? 1 : kTileRows, b += kTileColumns) {
    Vector b_row[kTileVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) b_row[j] = hn::Load(kFloats, b + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      const Vector factor = splat(a[kByRows ? i * a_pitch : i]);
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) sums[i][j] = MulAdd(factor, b_row[j], sums[i][j]);
    }
  }
  if (start != nullptr) {
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) sums[i][j] += hn::LoadU(kFloats, start + i * start_pitch + j * kLanes);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kTileVectors; ++j) StoreU(sums[i][j], kFloats, c + i * c_pitch + j * kLanes);
  }
}

// One thread's share of a product.
class Multiplier {
 public:
  Multiplier(const Product& product, std::byte* workspace, int thread) : product_(product) {
    const ProductScratch scratch = product_scratch(product);
    a_ = reinterpret_cast<float*>(workspace) + thread * scratch.total();
    b_ = a_ + scratch.a;
    sums_ = b_ + scratch.b;
  }

  void run(Bounds all_rows, Bounds all_columns) {
    const bool in_place = product_.c.dtype == DType::f32;
    for_blocks(all_rows, kBlockRows, kTileRows, [&](Bounds rows) {
      if (in_place) return sum(rows, all_columns, block_of(product_.c, rows, all_columns), product_.accumulate);
      for_blocks(all_columns, kSummedColumns, kTileColumns, [&](Bounds columns) {
        const Matrix sums = matrix_of(sums_, rows.size(), columns.size(), round_up(columns.size(), kTileColumns));
        sum(rows, columns, sums, /*accumulate=*/false);
        copy_block(sums, block_of(product_.c, rows, columns), product_.accumulate);
      });
    });
  }

 private:
  // Part of b, as it lies.
  Matrix source_of(Bounds depth, Bounds columns) const {
    return product_.b_transposed ? block_of(product_.b, columns, depth) : block_of(product_.b, depth, columns);
  }

  // Goes through b in slabs of its depth, and through each slab in blocks.
  void sum(Bounds rows, Bounds columns, const Matrix& sums, bool accumulate) {
    const int64_t slabs = ceil_div(product_.k, kDeepest);
    const int64_t deepest = round_up(ceil_div(product_.k, slabs), kMaxLanes);
    const int64_t widest = std::min(kCachedFloats / deepest, kSummedColumns) / kTileColumns * kTileColumns;
    const int64_t blocks = ceil_div(columns.size(), widest);
    const auto depth_of = [&](int64_t index) { return piece_of(product_.k, slabs, index / blocks, kMaxLanes); };
    const auto part_of = [&](int64_t index) { return piece_of(columns.size(), blocks, index % blocks, kTileColumns); };
    const auto source_at = [&](int64_t index) {
      return source_of(depth_of(index), shifted(part_of(index), columns.begin));
    };
    for (int64_t index = 0; index < slabs * blocks; ++index) {
      const Bounds depth = depth_of(index);
      const Bounds part = part_of(index);
      if (index % blocks == 0 && product_.a_transposed) pack_columns_of_a(block_of(product_.a, depth, rows));
      pack_b(source_at(index), depth.size(), part.size());
      const Matrix target = block_of(sums, {0, sums.rows}, part);
      HWY_ALIGN float bias[kSummedColumns];
      const Matrix start =
          depth.begin > 0 ? target : first_terms(rows, shifted(part, columns.begin), target, accumulate, bias);
      multiply_block(rows, depth, target, start, index + 1 < slabs * blocks ? source_at(index + 1) : Matrix{});
    }
  }

  // What the first slab's products are added to: nothing, the bias widened into `scratch`, the residual, or `sums`.
  Matrix first_terms(Bounds rows, Bounds columns, const Matrix& sums, bool accumulate, float* scratch) const {
    const Product& p = product_;
    if (p.has_residual) {
      const Matrix residual = block_of(residual_of(p), rows, columns);
      if (!p.has_bias && residual.dtype == DType::f32) return residual;
      if (residual.data != sums.data) copy_block(residual, sums);
    }
    const bool has_terms = accumulate || p.has_residual;
    if (!p.has_bias) return has_terms ? sums : Matrix{};
    const Matrix start = has_terms ? sums : matrix_of(scratch, 1, round_up(columns.size(), kTileColumns), 0);
    const Matrix every_row{const_cast<std::byte*>(p.bias), p.a.dtype, rows.size(), p.n, 0};
    copy_block(block_of(every_row, {0, rows.size()}, columns), start, has_terms);
    return start;
  }

  // Lays it out as panels of a tile's width, each of which is then read from one end to the other.
  void pack_b(const Matrix& source, int64_t depth, int64_t columns) {
    // Few rows at a time, so that b is read along them.
    const int64_t step = product_.b_transposed ? depth : 16;
    for (int64_t first = 0; first < depth; first += step) {
      const Bounds some{first, std::min(first + step, depth)};
      for (int64_t column = 0; column < columns; column += kTileColumns) {
        const Bounds panel{column, std::min(column + kTileColumns, columns)};
        const Matrix target =
            matrix_of(b_ + column * depth + first * kTileColumns, some.size(), kTileColumns, kTileColumns);
        if (product_.b_transposed) {
          transpose_block(block_of(source, panel, some), target);
        } else {
          copy_block(block_of(source, some, panel), target);
        }
      }
    }
  }

  // A transposed a is packed once for all the blocks of b, since a panel has little of each of its cache lines.
  void pack_columns_of_a(const Matrix& source) {
    constexpr int64_t kStep = 4;
    const int64_t width = round_up(source.columns, kBlockRowUnit);
    HWY_ALIGN float rows[kStep * kBlockRows];
    for (int64_t first = 0; first < source.rows; first += kStep) {
      const Bounds some{first, std::min(first + kStep, source.rows)};
      copy_block(block_of(source, some, {0, source.columns}), matrix_of(rows, some.size(), width, width));
      prefetch_block(block_of(source, {some.end, std::min(some.end + kStep, source.rows)}, {0, source.columns}));
      for (int64_t column = 0; column < source.columns; column += kTileRows) {
        float* const target = a_ + column * source.rows + first * kTileRows;
        for (int64_t row = 0; row < some.size(); ++row) {
          std::memcpy(target + row * kTileRows, rows + row * width + column, kTileRows * sizeof(float));
        }
      }
    }
  }

  void multiply_block(Bounds rows, Bounds depth, const Matrix& sums, const Matrix& start, const Matrix& next_b) {
    const auto at = [](const Matrix& matrix, int64_t row, int64_t column) {
      return matrix.data == nullptr ? nullptr : reinterpret_cast<float*>(matrix.data) + row * matrix.pitch + column;
    };
    const bool by_rows = !product_.a_transposed;
    const auto multiply = by_rows ? multiply_panels<true> : multiply_panels<false>;
    const auto panel_at = [&](int64_t row) {
      if (!by_rows) return matrix_of(a_ + row * depth.size(), 1, kTileRows * depth.size(), 0);
      return block_of(product_.a, shifted({row, std::min(row + kTileRows, sums.rows)}, rows.begin), depth);
    };
    Prefetcher b_ahead(next_b, ceil_div(sums.rows, kTileRows) * ceil_div(sums.columns, kTileColumns));
    HWY_ALIGN float whole_panel[kTileRows * kDeepest];
    for (int64_t row = 0; row < sums.rows; row += kTileRows) {
      Matrix panel = panel_at(row);
      if (by_rows && (panel.dtype != DType::f32 || panel.rows < kTileRows)) {
        const Matrix source = std::exchange(panel, matrix_of(whole_panel, kTileRows, depth.size(), kDeepest));
        copy_block(source, panel);
      }
      const float* a = at(panel, 0, 0);
      for (int64_t column = 0; column < sums.columns; column += kTileColumns) {
        b_ahead.take_turn();
        const float* b = b_ + column * depth.size();
        if (row + kTileRows <= sums.rows && column + kTileColumns <= sums.columns) {
          multiply(depth.size(), a, panel.pitch, b, at(sums, row, column), sums.pitch, at(start, row, column),
                   start.pitch);
          continue;
        }
        // A tile that reaches over an edge goes through one of full size.
        HWY_ALIGN float data[kTileRows * kTileColumns];
        const Matrix tile = matrix_of(data, kTileRows, kTileColumns, kTileColumns);
        const Bounds tile_rows{row, std::min(row + kTileRows, sums.rows)};
        const Bounds tile_columns{column, std::min(column + kTileColumns, sums.columns)};
        copy_block(start.data == nullptr ? Matrix{} : block_of(start, tile_rows, tile_columns), tile);
        multiply(depth.size(), a, panel.pitch, b, data, kTileColumns, data, kTileColumns);
        copy_block(tile, block_of(sums, tile_rows, tile_columns));
      }
    }
  }

  const Product& product_;
  float* a_;
  float* b_;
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

// A large product is cut further where that repeats next to no packing, so a core that is slow just then takes less.
Grid refined(Grid grid, const Product& product) {
  constexpr int64_t kMostCuts = 8;
  constexpr int64_t kFewestColumns = 384;
  if (grid.rows * grid.columns == 1) return grid;
  grid.rows *= std::clamp<int64_t>(ceil_div(product.m / grid.rows, kBlockRows), 1, kMostCuts);
  if (!product.a_transposed)
    grid.columns *= std::clamp<int64_t>(product.n / grid.columns / kFewestColumns, 1, kMostCuts);
  return grid;
}

}  // namespace

void multiply_part(const Product& product, Bounds rows, Bounds columns, std::byte* scratch) {
  Multiplier(product, scratch, 0).run(rows, columns);
}

void run_contract(const Contract& /*op*/, const KernelCall& call, int threads) {
  const Product product = product_of(call);
  const Grid grid = refined(choose_grid(product, static_cast<int>(ceil_div(threads, product.batches))), product);
  const int64_t pieces = grid.rows * grid.columns;
  parallel_pieces(threads, product.batches * pieces, [&](int64_t index, int thread) {
    const Product one = one_of_batch(product, index / pieces);
    const int64_t piece = index % pieces;
    Multiplier(one, call.workspace, thread)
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
