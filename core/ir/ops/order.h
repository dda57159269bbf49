// The ops that go through a dimension in order: running sums, and the largest elements.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (f32 or bf16 x) -> f32, or (i32 x) -> i32: the sum of each element and those before it along `dim`.
struct Scan {
  static constexpr std::string_view kName = "scan";
  Symbol dim;
  bool reverse = false;  // those after it instead

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const { return std::string(dim.text()) + (reverse ? " reverse" : ""); }
};

// (f32 or bf16 x [rows..., choice]) -> i32 [rows..., k]: the indices of each row's k largest elements, the largest
// first. Of equal elements the earlier wins, and a NaN counts as infinity. It is meant for a small k.
struct TopK {
  static constexpr std::string_view kName = "top_k";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
};

Value cumulative_sum(Value x, Symbol dim, bool reverse = false);

// The indices alone. Gathering with them gives the values, and their gradient.
Value top_k(Value x, Symbol dim, const Dim& k);

Value argmax(Value x, Symbol dim);

}  // namespace redco
