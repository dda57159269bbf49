// Random draws that are a function of each element's global coordinates, so that no plan changes them.
#pragma once

#include "core/ir/op_rules.h"
#include "core/ir/ops/expression.h"

namespace redco {

// (i32 key [..., word]) -> i32, any value with equal chance. The key's first two words are the step's 64-bit key, low
// half first. Folding `site` into it, and then each coordinate but the last, gives the row key of core/base/random.h.
// The result is its `random_bits` less 2^31.
//
// A key may share dimensions with the result, and then has one more word for each. That word is folded in instead of
// the coordinate, unless it is negative. So a token draws the same wherever in a batch it was packed.
struct Random {
  static constexpr std::string_view kName = "random";
  uint64_t site = 0;  // tells this use from the others

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
};

// For draws whose dimensions, but for the last, are `rows`.
bool is_random_key(const Shape& key, const Shape& rows);
bool is_key_to_draw(const Shape& key, const Shape& drawn);

// Even over [0, 1), in steps of 2^-24.
Expr uniform(Value key, uint64_t site, const Shape& shape);

// Gumbel noise. The largest of some logits, once each has had this added, is a draw from their softmax.
Expr gumbel(Value key, uint64_t site, const Shape& shape);

// The integer 1 with this probability, which is below 1, and otherwise 0.
Expr bernoulli(float probability, Value key, uint64_t site, const Shape& shape);

}  // namespace redco
