// The gradient norm and the optimizers' updates. A graph has one node for each tensor, so that each has a layout of
// its own; fusion then joins neighbours, so a kernel takes any number of tensors.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (f32 x, ...) -> f32 scalar: the sum of the squares of all their elements.
struct SumSquares {
  static constexpr std::string_view kName = "sum_squares";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
};

// (f32 learning_rate, i32 step, f32 gradient_factor, then for each tensor: f32 gradient, parameter
//  [, first_moment, second_moment]) -> nothing. The first three are scalars, and `step` counts from 1.
// It does what torch.optim's AdamW or SGD does with gradient * gradient_factor, and nothing if the factor is NaN.
struct Update {
  static constexpr std::string_view kName = "update";
  static constexpr int kScalarCount = 3;
  enum class Rule : uint8_t { adamw, sgd };
  Rule rule = Rule::adamw;
  double beta1 = 0;  // double, because 1 - beta2 loses four digits in a float
  double beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;

  int moment_count() const { return rule == Rule::adamw ? 2 : 0; }
  int inputs_per_tensor() const { return 2 + moment_count(); }

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  std::string attributes() const;
};

// An Update of one tensor whose parameter may be bf16, and whose moments may be bytes. Both are rounded stochastically,
// by `key`, the step and each element's global index.
//
// (the three scalars, f32 gradient, parameter [, first_moment, second_moment [, f32 first_scales, second_scales]])
//
// Along `dim`, the elements are dealt out in turn to the fewest blocks of at most kBlock, so that neighbours in memory
// are in different blocks. The scales have those blocks in its place, and hold each one's largest magnitude. As shares
// of that, the first moment is the signed square of its code / 127, and the second the fourth power of its unsigned
// code / 255. A second moment never rounds to zero, since it divides.
struct CompactUpdate {
  static constexpr std::string_view kName = "compact_update";
  static constexpr int64_t kBlock = 64;
  Update update;
  Symbol dim;
  bool has_byte_moments = false;
  uint64_t key = 0;
  std::vector<int64_t> strides;  // of the whole tensor

  Shape scales_shape(Shape parameter) const;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  std::string attributes() const { return update.attributes(); }
};

Value sum_squares(Value x);

}  // namespace redco
