// Reading and writing by index, and what follows from that: slices, padding, joins and windows.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (T or i32 table [outer..., row, inner...], i32 ids [the last of outer..., others...]) -> [outer..., others...,
// inner...]. An id outside the table's shard gives zeros, so a table that is split by rows gives a partial sum.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int64_t frozen_row = -1;    // gets no gradient, as with PyTorch's padding_idx
  bool is_embedding = false;  // mixed precision then narrows its table, as it does the weights of a product

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  double bytes(const OperandBytes& operands) const { return 2 * operands.outputs[0]; }
};

// (f32 or bf16 x, i32 ids) -> f32 table: a Gather backwards. Each row is the sum, in a fixed order, of what has its id.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  int64_t frozen_row = -1;  // is left at zero

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  double bytes(const OperandBytes& operands) const;
};

// x at the indices `ids` along `dim`, or zero for one that is out of range. The other dimensions that the two share go
// together, and the rest of those of `ids` take the place of `dim`.
Value gather(Value x, Symbol dim, Value ids, int64_t frozen_row = -1);

// The transpose of that, for an x of `shape`: adds each element of `terms` to the place that it would be read from.
Value scatter(Value terms, const Shape& shape, Symbol dim, Value ids);

// An embedding. The rows are the first dimension of the table that `ids` lacks.
Value lookup(Value table, Value ids, int64_t frozen_row = -1);

// The dimension keeps its name in these three. What lies outside x is zero.
Value slice(Value x, Symbol dim, int64_t begin, int64_t size, int64_t step = 1);
Value pad(Value x, Symbol dim, int64_t before, int64_t after);
Value concatenate(const std::vector<Value>& parts, Symbol dim);

// Element (position, tap) is x[position * stride + tap * dilation - padding]. A convolution is a product with this, and
// pooling a reduction of it.
struct SlidingWindow {
  Dim position, tap;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
};

Value window(Value x, Symbol dim, const SlidingWindow& sliding);

}  // namespace redco
