// Attention as models use it. The same call serves training, reading a prompt and generating.
#pragma once

#include <array>

#include "core/ir/ops/fused/attention.h"
#include "core/models/layers.h"

namespace redco {

// How generation keeps keys and values. All of it is left out elsewhere.
struct Caching {
  int64_t slots = 0;
  Value first_slot;  // given if this pass adds its own to the caches
  Value seen;        // given if it attends to the caches, and not to its own; see CachedAttention
  // For a recurrent state, of which each beam has its own.
  int64_t beams = 1;
  Value last_places;  // [batch]: where each prompt ends, if this pass reads them
  Value parents;      // otherwise [batch, seq]: the beam that each one carries on
};

// A stack's input. Each value is i32 [batch, seq], unless it says otherwise.
struct Tokens {
  Value ids;
  Value positions;
  int64_t position_count = 0;  // all positions are below this
  Value segments;              // left out when no token can see padding or another example
  Value key_segments;          // the same, as [batch, key]
  Value types;                 // for an encoder: which text of a pair
  Value patches;  // for an image, in place of the rest: f32 [batch, seq, pixel], of which the first is zeros
  Caching caching;
  int64_t usual_segment = 0;  // these two are as in Attention
  int64_t most_segments = 0;
  Value examples;  // as `segments`, but always there in training
  Value lengths;   // of each token's example, or in generation of its prompt
};

// An encoder's output, as its decoder sees it.
struct Source {
  Value hidden;    // [batch, source, hidden]
  Value segments;  // [batch, source]
  Caching caching;
  int64_t usual_segment = 0;
};

// Keys and values as attention reads them: this pass's own, or the caches. Several layers may share them.
struct KeysAndValues {
  Value k, v;
};

KeysAndValues keep_for_generation(const Scope& scope, Value k, Value v, const Caching& caching);

// q is [batch, seq, kv, group, head_dim], and k and v lack `group`. The bias is as Attention takes it, or if the tokens
// attend to the caches, as CachedAttention does.
Value self_attention(const Scope& scope, Value q, Value k, Value v, const Tokens& tokens, Attention attention,
                     Value bias = {});
Value attend_to_kept(const Scope& scope, Value q, const KeysAndValues& kept, const Tokens& tokens, Attention attention,
                     Value bias = {}, Value sinks = {});

// A tensor that lasts from one pass of a generation to the next.
Value cache_state(const Scope& scope, const Shape& shape);

// Four projections around attention, with as many heads for keys as for queries.
struct MultiHeadAttention {
  std::array<std::string_view, 4> names;  // of the queries', keys', values' and output's layers
  std::array<LinearStyle, 4> styles;
  Dim hidden, heads, head_dim;
  float scale = 1;
  float dropout = 0;

  Value to_self(const Scope& scope, Value x, const Tokens& tokens, bool is_causal, Value bias = {}) const;
  Value to_source(const Scope& scope, Value x, const Tokens& tokens, const Source& source) const;
};

// With one style throughout, and scores scaled by the heads' size.
MultiHeadAttention plain_attention(std::array<std::string_view, 4> names, const LinearStyle& style, Dim hidden,
                                   int64_t head_size, float dropout);

}  // namespace redco
