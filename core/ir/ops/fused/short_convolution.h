// A causal convolution over a few tokens, in which each channel has its own taps.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (T x [batch, seq, channels...], f32 taps [tap, channels...], i32 positions [batch, seq]) -> T like x.
// The last tap weighs the token itself. A token reaches back no further than its position, nor out of its row.
struct ShortConvolution {
  static constexpr std::string_view kName = "short_convolution";
  bool transposed = false;  // each token gathers from those that would reach it, which is the gradient

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  std::string attributes() const { return transposed ? "transposed" : ""; }
};

// (T x, T dy, i32 positions) -> f32 dtaps.
struct ShortConvolutionGrad {
  static constexpr std::string_view kName = "short_convolution_grad";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
};

}  // namespace redco
