// Convolution over two dimensions, with the channels last.
#pragma once

#include <string>
#include <string_view>

#include "core/ir/op_rules.h"

namespace redco {

// Along one dimension, tap t of output position p reads the input at p * stride + t * dilation - padding.
struct Taps {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;  // of zeros, at both ends
};

// It relates three T tensors, and makes any one of them from the other two, which it takes in this order:
//
//   input   [rows, height, width, group, in]
//   weight  [group, out, tap down, tap across, in]
//   output  [rows, other height, other width, group, out]
//
// The sum of output * weight * input over all that they share is linear in each, and the op is its gradient. So the
// three are each other's gradients, and the one that makes the input is a transposed convolution.
struct Convolution {
  static constexpr std::string_view kName = "convolution";
  enum class Makes : uint8_t { input, weight, output };

  Makes makes = Makes::output;
  Taps down, across;
  Shape own_dims;  // the two of the result that neither operand has: its height and width, or the taps

  // Puts the two that it takes and the one that it makes in the order above.
  template <typename T>
  std::vector<T> in_order(std::vector<T> taken, const T& made) const {
    taken.insert(taken.begin() + static_cast<int>(makes), made);
    return taken;
  }

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  double flops(const Signature& signature) const;
  std::string attributes() const;
};

Value convolve(const Convolution& op, Value first, Value second);

}  // namespace redco
