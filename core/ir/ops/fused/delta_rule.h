// Linear attention by the gated delta rule (Yang and others, 2024).
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (T v [batch, seq, kv, group, value], T q, T k [batch, seq, kv, key], f32 log_decay, f32 beta [batch, seq, kv, group])
//  -> (T like v [, f32 last_state [batch, kv, group, value, key]]).
//
// Each head of a row has a state S, which starts at zero. For each token in turn, S shrinks by exp(log_decay), then
// gains beta (v - S k) k^T, and the output is S q. So a log_decay of minus infinity starts a new example.
struct DeltaRule {
  static constexpr std::string_view kName = "delta_rule";
  static constexpr int64_t kWidestHead = 256;  // of `key` and of `value`

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  double flops(const Signature& signature) const;
};

// (DeltaRule's inputs, T doutput) -> the gradient of each, in its type. It stores no state.
struct DeltaRuleGrad {
  static constexpr std::string_view kName = "delta_rule_grad";

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  double flops(const Signature& signature) const { return 4 * DeltaRule().flops(signature); }
};

}  // namespace redco
