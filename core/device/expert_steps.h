// Experts and ExpertsGrad as a list of steps that all back ends share.
//
// The tokens' choices are sorted by expert into rows. Only the device knows how many there are, so each step reads
// that from `Routes::offsets`, and does nothing beyond it.
#pragma once

#include "core/device/portable_kernels.h"
#include "core/device/target.h"
#include "core/ir/ops/fused/experts.h"

namespace redco {

constexpr int64_t kChoicesInChunk = 128;  // which one item of the sort counts
constexpr int64_t kExpertTileRows = 128;

// A choice is one of a token's `k`, numbered over all the tokens.
struct Routes {
  const int32_t* ids;
  const float* weights;
  float* dweights;  // null in the forward pass
  int64_t choices, k, first_expert, experts;
  int64_t most_rows;
  int32_t* counts;        // [chunk, expert], and then how many lie in the chunks before
  int32_t* offsets;       // of each expert's rows, and their end
  int32_t* tile_offsets;  // the same, in tiles that each hold rows of one expert
  int32_t* row_of;        // for each choice; -1 if its expert is not in the shard
  int32_t* choice_of;     // for each row
};

REDCO_PORTABLE int64_t expert_of_row(const Routes& routes, int64_t row) {
  return routes.ids[routes.choice_of[row]] - routes.first_expert;
}

// One pass of a counting sort, which keeps an expert's choices in order.
struct SortWork {
  enum class Pass : uint8_t { count_chunks, add_chunks, add_experts, place };
  int64_t count, item_size;
  Pass pass;
  Routes routes;
};

// Of the choices from `begin` to before `end`.
REDCO_PORTABLE int32_t count_choices(const Routes& routes, int64_t expert, int64_t begin, int64_t end) {
  int32_t count = 0;
  for (int64_t at = begin; at < end && at < routes.choices; ++at)
    count += routes.ids[at] - routes.first_expert == expert ? 1 : 0;
  return count;
}

REDCO_PORTABLE void run_item(const SortWork& work, int64_t item) {
  const Routes& r = work.routes;
  if (work.pass == SortWork::Pass::count_chunks) {
    const int64_t first = item / r.experts * kChoicesInChunk;
    r.counts[item] = count_choices(r, item % r.experts, first, first + kChoicesInChunk);
  } else if (work.pass == SortWork::Pass::add_chunks) {
    int32_t total = 0;
    for (int64_t chunk = 0; chunk * kChoicesInChunk < r.choices; ++chunk) {
      const int32_t own = r.counts[chunk * r.experts + item];
      r.counts[chunk * r.experts + item] = total;
      total += own;
    }
    r.offsets[item + 1] = total;
  } else if (work.pass == SortWork::Pass::add_experts) {
    r.offsets[0] = r.tile_offsets[0] = 0;
    for (int64_t expert = 0; expert < r.experts; ++expert) {
      const auto tiles = static_cast<int32_t>((r.offsets[expert + 1] + kExpertTileRows - 1) / kExpertTileRows);
      r.tile_offsets[expert + 1] = r.tile_offsets[expert] + tiles;
      r.offsets[expert + 1] += r.offsets[expert];
    }
  } else if (const int64_t expert = r.ids[item] - r.first_expert; expert >= 0 && expert < r.experts) {
    const int64_t chunk = item / kChoicesInChunk;
    r.row_of[item] = r.offsets[expert] + r.counts[chunk * r.experts + expert] +
                     count_choices(r, expert, chunk * kChoicesInChunk, item);
    r.choice_of[r.row_of[item]] = static_cast<int32_t>(item);
  } else {
    r.row_of[item] = -1;
    if (r.dweights != nullptr) r.dweights[item] = 0;
  }
}

// The gradient of the biases. An item adds up one column of one expert's rows.
struct ExpertBiasWork {
  int64_t count, item_size;
  Routes routes;
  Matrix rows;
  float* sums;
  bool accumulate;
};

REDCO_PORTABLE void run_item(const ExpertBiasWork& work, int64_t item) {
  const int32_t* offsets = work.routes.offsets + item / work.rows.columns;
  float sum = 0;
  for (int64_t row = offsets[0]; row < offsets[1]; ++row)
    sum += as_real(load_word({work.rows.data, work.rows.dtype}, row * work.rows.pitch + item % work.rows.columns));
  work.sums[item] = work.accumulate ? work.sums[item] + sum : sum;
}

// A product for each expert. Either a and c hold rows, and b a matrix for each expert; or if a is transposed, a and b
// hold rows, which are summed over, and c has the matrices. `all` has the sizes of the worst routing.
struct GroupedProduct {
  Product all;
  Routes routes;
};

REDCO_PORTABLE Matrix rows_from(Matrix matrix, int64_t first, int64_t count) {
  matrix.data += first * matrix.pitch * (matrix.dtype == DType::bf16 ? 2 : 4);
  matrix.rows = count;
  return matrix;
}

// Its m or its k may be 0.
REDCO_PORTABLE Product product_of_expert(const GroupedProduct& grouped, int64_t expert) {
  Product p = grouped.all;
  const int64_t first = grouped.routes.offsets[expert];
  const int64_t rows = grouped.routes.offsets[expert + 1] - first;
  p.a = rows_from(p.a, first, rows);
  p.b = p.a_transposed ? rows_from(p.b, first, rows) : rows_from(p.b, expert * p.b.rows, p.b.rows);
  p.c = p.a_transposed ? rows_from(p.c, expert * p.c.rows, p.c.rows) : rows_from(p.c, first, rows);
  p.k = p.a_transposed ? rows : p.k;
  p.m = p.a_transposed ? p.m : rows;
  return p;
}

// What lies between the two products. Forward, `narrow` becomes the row's weight times the gated value of `wide`.
// Backward, `narrow` holds the gradient of that, `wide` becomes its own gradient, and the row's dweight is written.
struct Gating {
  Experts op;
  Routes routes;
  Matrix wide, narrow;
  const std::byte* bias;  // may be null
  bool backward;
};

// What a back end supplies.
class ExpertKernels {
 public:
  virtual ~ExpertKernels() = default;

  virtual void run_items(const SortWork& work) = 0;
  virtual void run_items(const ExpertBiasWork& work) = 0;
  // Each row becomes a copy of its token; and the other way, each token the sum of its rows.
  virtual void spread(const Routes& routes, const Matrix& tokens, const Matrix& rows) = 0;
  virtual void collect(const Routes& routes, const Matrix& rows, const Matrix& tokens) = 0;
  virtual void multiply(const GroupedProduct& product) = 0;
  virtual void gate(const Gating& gating) = 0;
};

bool is_experts(const KernelCall& call);  // forward or backward

// What the steps keep at the start of the workspace.
int64_t expert_steps_bytes(const KernelCall& call, Backend backend);
void run_expert_steps(const KernelCall& call, Backend backend, ExpertKernels& kernels);

// What the steps do beyond the op's own FLOPs and operands, if the tokens choose evenly.
struct ExpertOverhead {
  double flops = 0;
  double bytes = 0;
};

ExpertOverhead expert_overhead(const KernelCall& call, Backend backend);

}  // namespace redco
