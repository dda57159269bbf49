// The layers that models share. Their parameters are named and stored as transformers has them.
#pragma once

#include "core/models/config.h"
#include "core/models/scope.h"

namespace redco {

// Each is i32 [batch, seq].
struct Tokens {
  Value ids;
  Value positions;
  Value segments;  // left out when each row is one example, padded at its end
};

struct LinearStyle {
  float deviation = 0;  // of the initial weights
  bool bias = false;
  bool inputs_first = false;  // GPT-2 stores [in, out], and the others [out, in]
};

// Replaces the last dimensions of x, `in`, with `out`.
Value linear(const Scope& scope, Value x, const Shape& in, const Shape& out, const LinearStyle& style);

struct Projection {
  std::string_view name;
  Shape out;
};

// Several linear layers that the files keep side by side in one matrix.
std::vector<Value> fused_linear(const Scope& scope, Value x, const Shape& in,
                                const std::vector<Projection>& projections, const LinearStyle& style);

struct Embedding {
  Dim rows;
  Dim features;
  float deviation = 0;
  int64_t padding_row = -1;  // starts at zero, and the lookup never moves it
};

Value embedding_table(const Scope& scope, const Embedding& embedding);
Value embed(const Scope& scope, Value ids, const Embedding& embedding);

Value layer_norm(const Scope& scope, Value x, float epsilon);
Value rms_norm(const Scope& scope, Value x, float epsilon);

Value dropout(const Scope& scope, Value x, float probability);

// q is [batch, seq, kv, group, head_dim], and k and v lack `group`.
Value self_attention(const Scope& scope, Value q, Value k, Value v, const Tokens& tokens, Attention attention);

Nonlinearity read_nonlinearity(const Config& config, const ConfigKey& key, std::string_view fallback);

}  // namespace redco
