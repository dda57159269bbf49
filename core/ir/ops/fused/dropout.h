// Dropout, whose mask is a function of each element's coordinates in the whole batch.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (T x, i32 key [, T residual]) -> T. It draws as Random does, and divides what it keeps by 1 - probability. Fusion
// gives the residual, which is added to the result.
struct Dropout {
  static constexpr std::string_view kName = "dropout";
  float probability = 0;
  uint64_t site = 0;  // tells this use from the others

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  std::string attributes() const;
};

Value drop(Dropout dropout, Value x, Value key);

}  // namespace redco
