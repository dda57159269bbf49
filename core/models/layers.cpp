#include "core/models/layers.h"

#include <array>

#include "core/base/text.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

std::vector<int64_t> concat_strides(const Shape& rows, int64_t pitch, const Shape& columns) {
  std::vector<int64_t> strides = dense_strides(rows);
  for (int64_t& stride : strides) stride *= pitch;
  for (const int64_t stride : dense_strides(columns)) strides.push_back(stride);
  return strides;
}

}  // namespace

Value linear(const Scope& scope, Value x, const Shape& in, const Shape& out, const LinearStyle& style) {
  return fused_linear(scope, x, in, {{"", out}}, style)[0];
}

std::vector<Value> fused_linear(const Scope& scope, Value x, const Shape& in,
                                const std::vector<Projection>& projections, const LinearStyle& style) {
  const Scope weights = scope / "weight";
  const Scope biases = scope / "bias";
  const int64_t inputs = element_count(in);
  int64_t outputs = 0;
  for (const Projection& projection : projections) outputs += element_count(projection.out);

  std::vector<Value> results;
  int64_t first = 0;
  for (const auto& [name, out] : projections) {
    const StoredAs stored =
        style.inputs_first
            ? StoredAs{weights.path(), {inputs, outputs}, first, concat_strides(in, outputs, out)}
            : StoredAs{weights.path(), {outputs, inputs}, first * inputs, concat_strides(out, inputs, in)};
    const Shape shape = style.inputs_first ? concat(in, out) : concat(out, in);
    Value y = contract(x, weights.parameter_part(name, shape, NormalInit{style.deviation}, stored));
    if (style.bias) {
      y = y + biases.parameter_part(name, out, ConstantInit{0}, {biases.path(), {outputs}, first, dense_strides(out)});
    }
    results.push_back(y);
    first += element_count(out);
  }
  return results;
}

Value embedding_table(const Scope& scope, const Embedding& embedding) {
  return (scope / "weight")
      .parameter({embedding.rows, embedding.features}, NormalInit{embedding.deviation, embedding.padding_row});
}

Value embed(const Scope& scope, Value ids, const Embedding& embedding) {
  return lookup(embedding_table(scope, embedding), ids, embedding.padding_row);
}

Value layer_norm(const Scope& scope, Value x, float epsilon, bool has_bias) {
  const Value weight = (scope / "weight").parameter({x.shape().back()}, ConstantInit{1});
  const Value bias = has_bias ? (scope / "bias").parameter({x.shape().back()}, ConstantInit{0}) : Value{};
  return normalize({.centered = true, .epsilon = epsilon}, x, weight, bias);
}

Value rms_norm(const Scope& scope, Value x, float epsilon) {
  return normalize({.epsilon = epsilon}, x, (scope / "weight").parameter({x.shape().back()}, ConstantInit{1}));
}

Value unscaled_rms_norm(Value x, float epsilon, float weight) {
  return normalize({.epsilon = epsilon}, x, fill(*x.graph, weight, {DType::f32, {x.shape().back()}}));
}

Value RmsNorm::operator()(const Scope& scope, Value x) const {
  if (!is_offset) return rms_norm(scope, x, epsilon);
  const Value weight = (scope / "weight").parameter({x.shape().back()}, ConstantInit{0});
  return normalize({.epsilon = epsilon}, x, weight + fill(scope.graph(), 1, weight.type()));
}

Value FeedForward::operator()(const Scope& scope, Value x) const {
  const std::vector<Value> halves =
      is_fused ? fused_linear(scope / "gate_up_proj", x, {hidden}, {{"gate", {ffn}}, {"up", {ffn}}}, style)
               : std::vector{linear(scope / "gate_proj", x, {hidden}, {ffn}, style),
                             linear(scope / "up_proj", x, {hidden}, {ffn}, style)};
  return linear(scope / "down_proj", activate(activation, halves[0], halves[1]), {ffn}, {hidden}, style);
}

Value dropout(const Scope& scope, Value x, float probability) {
  return probability == 0 || !scope.has_dropout() ? x
                                                  : drop({probability, scope.random_site()}, x, scope.dropout_key());
}

Value square_linear(const Scope& scope, Value x, const LinearStyle& style) {
  const Dim in = x.shape().back();
  const Dim out{"dense", in.size};
  return rename(linear(scope, x, {in}, {out}, style), out.name, in.name);
}

int64_t read_padding_row(const Config& config, int64_t vocab_size, int64_t fallback) {
  const std::optional<int64_t> row = config.token("pad_token_id");
  if (!row) return config.is_null("pad_token_id") || fallback >= vocab_size ? -1 : fallback;
  if (*row >= vocab_size || *row < -vocab_size) config.refuse("pad_token_id", "which is outside the vocabulary.");
  return (*row + vocab_size) % vocab_size;
}

int64_t read_head_size(const Config& config, const ConfigKey& heads_key, int64_t fallback, int64_t hidden_size) {
  const int64_t heads = config.size(heads_key, fallback);
  if (hidden_size % heads != 0) config.refuse(heads_key, "and the number of heads must divide the hidden size.");
  return hidden_size / heads;
}

Nonlinearity read_nonlinearity(const Config& config, const ConfigKey& key, std::string_view fallback) {
  constexpr std::array<std::pair<std::string_view, Nonlinearity>, 8> kFunctions = {{
      {"gelu", Nonlinearity::gelu},
      {"gelu_new", Nonlinearity::gelu_tanh},
      {"gelu_fast", Nonlinearity::gelu_tanh},
      {"gelu_pytorch_tanh", Nonlinearity::gelu_tanh},
      {"silu", Nonlinearity::silu},
      {"swish", Nonlinearity::silu},
      {"relu", Nonlinearity::relu},
      {"tanh", Nonlinearity::tanh},
  }};
  const std::string wanted = config.text(key, fallback);
  std::vector<std::string> names;
  for (const auto& [name, function] : kFunctions) {
    if (name == wanted) return function;
    names.emplace_back(name);
  }
  config.refuse(key, "which is not supported. These are: " + join(names, ", ") + ".");
}

}  // namespace redco
