#include "core/models/attention.h"

#include <cmath>

#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

Value cached(const Scope& scope, Value x, const Caching& caching) {
  Shape shape = x.shape();
  shape[1] = {"slot", caching.slots};
  const Value cache = cache_state(scope, shape);
  return caching.first_slot ? write_cache(cache, x, caching.first_slot) : cache;
}

Value attend_or_recall(const Scope& scope, AttentionInputs inputs, const Caching& caching, Attention attention) {
  if (caching.seen) {
    return attend_to_cache({attention.scale, attention.mask.window, attention.soft_cap}, inputs.q, inputs.k, inputs.v,
                           caching.seen, inputs.bias, inputs.sinks);
  }
  attention.site = scope.random_site();
  if (!scope.has_dropout()) attention.dropout = 0;
  if (attention.dropout > 0) inputs.dropout_key = scope.dropout_key();
  return attend(attention, inputs);
}

Shape query_heads(const MultiHeadAttention& layer) { return {layer.heads, {"group", 1}, layer.head_dim}; }

AttentionInputs project(const MultiHeadAttention& layer, const Scope& scope, Value x, Value attended) {
  const auto open = [&](size_t index, Value from, const Shape& heads) {
    return linear(scope / layer.names.at(index), from, {layer.hidden}, heads, layer.styles.at(index));
  };
  const Shape key_heads{layer.heads, layer.head_dim};
  return {.q = open(0, x, query_heads(layer)), .k = open(1, attended, key_heads), .v = open(2, attended, key_heads)};
}

Value close(const MultiHeadAttention& layer, const Scope& scope, Value mixed) {
  return linear(scope / layer.names[3], mixed, query_heads(layer), {layer.hidden}, layer.styles[3]);
}

}  // namespace

// Graphs share states by name, and each shape has a cache of its own.
Value cache_state(const Scope& scope, const Shape& shape) {
  return state(scope.graph(), {scope.path() + ":" + to_string(shape), StateKind::cache}, shape);
}

KeysAndValues keep_for_generation(const Scope& scope, Value k, Value v, const Caching& caching) {
  if (caching.slots == 0) return {k, v};
  const KeysAndValues caches{cached(scope / "keys", k, caching), cached(scope / "values", v, caching)};
  return caching.seen ? caches : KeysAndValues{k, v};
}

Value self_attention(const Scope& scope, Value q, Value k, Value v, const Tokens& tokens, Attention attention,
                     Value bias) {
  return attend_to_kept(scope, q, keep_for_generation(scope, k, v, tokens.caching), tokens, attention, bias);
}

Value attend_to_kept(const Scope& scope, Value q, const KeysAndValues& kept, const Tokens& tokens, Attention attention,
                     Value bias, Value sinks) {
  attention.usual_segment = tokens.usual_segment;
  attention.most_segments = tokens.most_segments;
  if (attention.mask.window >= tokens.position_count) attention.mask.window = 0;
  return attend_or_recall(scope, {q, kept.k, kept.v, tokens.segments, tokens.key_segments, bias, {}, sinks},
                          tokens.caching, attention);
}

Value MultiHeadAttention::to_self(const Scope& scope, Value x, const Tokens& tokens, bool is_causal, Value bias) const {
  const AttentionInputs heads_of = project(*this, scope, x, x);
  const Attention attention{.scale = scale, .mask = {.causal = is_causal}, .dropout = dropout};
  return close(*this, scope, self_attention(scope, heads_of.q, heads_of.k, heads_of.v, tokens, attention, bias));
}

Value MultiHeadAttention::to_source(const Scope& scope, Value x, const Tokens& tokens, const Source& source) const {
  AttentionInputs inputs = project(*this, scope, x, source.hidden);
  const KeysAndValues kept = keep_for_generation(scope, inputs.k, inputs.v, source.caching);
  inputs.k = kept.k;
  inputs.v = kept.v;
  inputs.query_segments = tokens.segments;
  inputs.key_segments = source.segments;
  return close(*this, scope,
               attend_or_recall(scope, inputs, source.caching,
                                {.scale = scale, .dropout = dropout, .usual_segment = source.usual_segment}));
}

MultiHeadAttention plain_attention(std::array<std::string_view, 4> names, const LinearStyle& style, Dim hidden,
                                   int64_t head_size, float dropout) {
  return {.names = names,
          .styles = {style, style, style, style},
          .hidden = hidden,
          .heads = {"kv", hidden.size / head_size},
          .head_dim = {"head_dim", head_size},
          .scale = 1 / std::sqrt(static_cast<float>(head_size)),
          .dropout = dropout};
}

}  // namespace redco
