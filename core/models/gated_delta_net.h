// Gated DeltaNet (Yang and others, 2024): linear attention, as Qwen3.5 has it. The same call serves training, reading a
// prompt and generating.
#pragma once

#include "core/models/attention.h"

namespace redco {

struct GatedDeltaNet {
  Dim hidden, kv, group, key, value, tap;
  LinearStyle style;
  Nonlinearity activation = Nonlinearity::silu;
  float norm_epsilon = 0;

  Value operator()(const Scope& scope, Value x, const Tokens& tokens) const;
};

}  // namespace redco
