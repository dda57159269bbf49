// A layer of experts: gated feed-forward networks, of which each token uses a few.
#pragma once

#include "core/ir/ops/fused/activation.h"

namespace redco {

// (T x [tokens..., hidden], i32 ids [tokens..., choice], f32 weights [tokens..., choice],
//  T w_in [expert, half, ffn, hidden], T w_out [expert, hidden, ffn] [, T bias [expert, half, ffn]]
//  [, T a_in [expert, rank, hidden], T b_in [expert, half, ffn, rank]]
//  [, T a_out [expert, rank, ffn], T b_out [expert, hidden, rank]]) -> T like x.
//
// The sum, over a token's choices, of weight * w_out (f(gate) * up), where gate and up are the halves of w_in x + bias.
// A pair a, b adds the product b a to its matrix, as LoRA does. A token's ids are distinct. An id outside the shard
// adds nothing, so experts that are split give a partial sum.
//
// How many rows an expert gets is known only on the device. So the kernel sorts them itself, in a workspace for the
// worst routing, and the backward pass makes gate and up again.
struct Experts {
  static constexpr std::string_view kName = "experts";
  Nonlinearity function = Nonlinearity::silu;
  int64_t count = 0;  // in all the shards
  // GPT-OSS has w_in [expert, hidden, ffn, half] and w_out [expert, ffn, hidden]; `half` follows `ffn` in the others
  // too.
  bool inputs_first = false;
  // If positive, the gate is cut off above it and up on both sides, and they give gate * sigmoid(alpha gate) * (up +
  // 1).
  float limit = 0;
  float alpha = 1;
  bool biased = false;
  bool adapts_in = false;
  bool adapts_out = false;

  static constexpr int kInPosition = 3;
  static constexpr int kOutPosition = 4;
  static constexpr int kBiasPosition = 5;
  int a_in_position() const { return kBiasPosition + (biased ? 1 : 0); }
  int a_out_position() const { return a_in_position() + (adapts_in ? 2 : 0); }
  int input_count() const { return a_out_position() + (adapts_out ? 2 : 0); }

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  double flops(const Signature& signature) const;

  // Of the products with one input, if the tokens choose evenly.
  double flops_with(const Signature& signature, int position) const;
};

// (Experts' inputs, T dy) -> (T dx, f32 dweights, an f32 gradient of each `wanted` input from w_in on).
struct ExpertsGrad {
  static constexpr std::string_view kName = "experts_grad";
  Experts experts;
  Operands wanted;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  double flops(const Signature& signature) const;  // without what it makes again
};

}  // namespace redco
