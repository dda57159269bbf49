// The layers that models share. Their parameters are named and stored as transformers has them.
#pragma once

#include "core/ir/ops/fused/activation.h"
#include "core/models/config.h"
#include "core/models/scope.h"

namespace redco {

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

Value layer_norm(const Scope& scope, Value x, float epsilon, bool has_bias = true);
Value rms_norm(const Scope& scope, Value x, float epsilon);
// With `weight` in the place of a parameter.
Value unscaled_rms_norm(Value x, float epsilon, float weight = 1);

struct RmsNorm {
  float epsilon = 0;
  bool is_offset = false;  // it multiplies by one more than its weight, which starts at zero

  Value operator()(const Scope& scope, Value x) const;
};

// A gated feed-forward network: down_proj(f(gate_proj(x)) * up_proj(x)).
struct FeedForward {
  Dim hidden, ffn;
  LinearStyle style;
  Nonlinearity activation = Nonlinearity::silu;
  bool is_fused = false;  // the files keep the first two as one gate_up_proj

  Value operator()(const Scope& scope, Value x) const;
  FeedForward with_size(int64_t size) const { return {hidden, {ffn.name, size}, style, activation, is_fused}; }
};

Value dropout(const Scope& scope, Value x, float probability);

// A linear layer whose output has the same last dimension as x.
Value square_linear(const Scope& scope, Value x, const LinearStyle& style);

Nonlinearity read_nonlinearity(const Config& config, const ConfigKey& key, std::string_view fallback);

// The row of `pad_token_id`, or -1.
int64_t read_padding_row(const Config& config, int64_t vocab_size, int64_t fallback = -1);

// The size of a head, for a config that gives only their number.
int64_t read_head_size(const Config& config, const ConfigKey& heads_key, int64_t fallback, int64_t hidden_size);

}  // namespace redco
