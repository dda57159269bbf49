#include "core/models/gated_delta_net.h"

#include <cmath>

#include "core/base/random.h"
#include "core/ir/ops/fused/delta_rule.h"
#include "core/ir/ops/fused/short_convolution.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"

namespace redco {
namespace {

constexpr const char* kBeamDim = "beam";

// What each beam keeps of its past. In a pass that adds a token, a row's sequence is its beams.
struct BeamState {
  Value cache;

  BeamState(const Scope& scope, const Tokens& tokens, const Shape& features)
      : cache(cache_state(scope, concat({tokens.ids.shape()[0], {kBeamDim, tokens.caching.beams}}, features))) {}

  Value inherited(const Tokens& tokens) const { return gather(cache, kBeamDim, tokens.caching.parents); }
  void keep(Value x) const { assign(cache, has_dim(x.shape(), kSequenceDim) ? rename(x, kSequenceDim, kBeamDim) : x); }
};

Value convolve(const Scope& scope, Value x, Value taps, const Tokens& tokens) {
  Graph& graph = scope.graph();
  const Caching& caching = tokens.caching;
  const Dim tap = taps.shape()[0];
  if (caching.slots > 0) {
    const BeamState recent(scope, tokens, taps.shape());
    if (caching.parents) {
      const Value earlier = slice(recent.inherited(tokens), tap.name, 1, tap.size);
      const Value seen = where(equal(iota(graph, tap), tap.size - 1), x, earlier);
      recent.keep(seen);
      return sum_to(seen * taps, x.shape());
    }
    recent.keep(gather(x, kSequenceDim, caching.last_places + iota(graph, tap) - (tap.size - 1)));
  }
  return graph.add(ShortConvolution{}, {x, taps, tokens.positions}, x.type());
}

struct DeltaInputs {
  Value q, k, v, log_decay, beta;
};

Value apply_delta_rule(const Scope& scope, const DeltaInputs& in, const Tokens& tokens) {
  Graph& graph = scope.graph();
  const Caching& caching = tokens.caching;
  if (caching.slots == 0) {
    const Value log_decay = where(equal(tokens.positions, 0), -HUGE_VAL, in.log_decay);
    return graph.add(DeltaRule{}, {in.v, in.q, in.k, log_decay, in.beta}, in.v.type());
  }
  const Shape grid = tokens.ids.shape();
  const Shape features = concat(without(in.v.shape(), grid), {in.k.shape().back()});
  const BeamState memory(scope, tokens, features);
  if (caching.parents) {
    const Value decayed = memory.inherited(tokens) * exp(in.log_decay);
    const Value error = (in.v - sum_to(decayed * in.k, in.v.shape())) * in.beta;
    const Value state = decayed + error * in.k;
    memory.keep(state);
    return sum_to(state * in.q, in.v.shape());
  }
  // The padding after a prompt leaves the state as it is.
  const Expr is_prompt = less_equal(iota(graph, grid[1]), caching.last_places);
  const Value log_decay = where(is_prompt, in.log_decay, 0);
  const std::vector<Value> outputs =
      graph.add_node(DeltaRule{}, {in.v, in.q, in.k, log_decay, where(is_prompt, in.beta, 0)},
                     {in.v.type(), {DType::f32, concat({grid[0]}, features)}});
  memory.keep(outputs[1]);
  return outputs[0];
}

// How fast each head forgets, drawn evenly from 0.01 to 16.
FormulaInit forgetting_rates(uint64_t site) {
  return {[site](std::span<const int64_t> at) {
    return std::log(0.01F + 15.99F * static_cast<float>(fold(fold(site, at[0]), at[1]) >> 40) * 0x1p-24F);
  }};
}

}  // namespace

Value GatedDeltaNet::operator()(const Scope& scope, Value x, const Tokens& tokens) const {
  const Shape heads{kv, group};
  const Shape values{kv, group, value};
  const std::vector<Projection> parts{{"q", {kv, key}}, {"k", {kv, key}}, {"v", values}};
  std::vector<Value> qkv = fused_linear(scope / "in_proj_qkv", x, {hidden}, parts, style);

  // The files keep the taps as [channel, 1, tap].
  const Scope convolution = scope / "conv1d" / "weight";
  const int64_t channels = 2 * kv.size * key.size + element_count(values);
  for (int64_t index = 0, first = 0; index < std::ssize(parts); first += element_count(parts[index++].out)) {
    const auto& [name, shape] = parts[index];
    std::vector<int64_t> strides = dense_strides(concat(shape, {tap}));
    std::rotate(strides.begin(), strides.end() - 1, strides.end());
    const Value taps =
        convolution.parameter_part(name, concat({tap}, shape), NormalInit{style.deviation},
                                   {convolution.path(), {channels, 1, tap.size}, first * tap.size, strides});
    qkv[index] = activate(activation, convolve(scope / "recent" / name, qkv[index], taps, tokens));
  }

  // An RMS norm is a norm to unit length, times the root of the size.
  const auto size = static_cast<float>(key.size);
  const Value step = linear(scope / "in_proj_a", x, {hidden}, heads, style) +
                     Expr((scope / "dt_bias").parameter(heads, ConstantInit{1}, 2));
  const Value rate = (scope / "A_log").parameter(heads, forgetting_rates(scope.random_site()), 2);
  const DeltaInputs inputs{.q = unscaled_rms_norm(qkv[0], 1e-6F / size, 1 / size),
                           .k = unscaled_rms_norm(qkv[1], 1e-6F / size, 1 / std::sqrt(size)),
                           .v = qkv[2],
                           .log_decay = (maximum(step, 0) + log1p(exp(-maximum(step, -step)))) * -exp(rate),
                           .beta = sigmoid(linear(scope / "in_proj_b", x, {hidden}, heads, style))};
  const Value mixed = rms_norm(scope / "norm", apply_delta_rule(scope / "memory", inputs, tokens), norm_epsilon);
  const Value gated = activate(Nonlinearity::silu, linear(scope / "in_proj_z", x, {hidden}, values, style), mixed);
  return linear(scope / "out_proj", gated, values, {hidden}, style);
}

}  // namespace redco
