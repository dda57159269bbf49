// The ops of generation: writing to the KV cache, and attending to it. Neither has a gradient.
#pragma once

#include "core/ir/op_rules.h"

namespace redco {

// (T cache [batch, slot, features...], T x [batch, token, features...], i32 first_slot) -> the cache itself, with each
// row's tokens written to its slots from `first_slot` on. They all lie within it.
struct CacheWrite {
  static constexpr std::string_view kName = "cache_write";
  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  double bytes(const OperandBytes& operands) const { return 2 * operands.inputs[1]; }
};

// (T q [batch, query, kv, group, head_dim], T keys, T values [batch, slot, kv, head_dim],
//  i32 seen [batch, query, place] [, T bias [distance, kv, group]] [, f32 sinks [kv, group]]) -> T like q.
//
// Attention in which each query lists the slots that it sees, oldest first, up to the first negative entry. So the
// beams of a search share their row's cache, and none is ever copied. A slot that is not listed may hold anything.
// A score is scale * q.k + bias[distance], where the last slot listed is at distance 0. The bias has as many distances
// as the list has places. A query that sees nothing gives zeros. The cap and the sinks are as in Attention.
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  float scale = 1;
  int64_t window = 0;  // if positive, only the slots at a smaller distance count
  float soft_cap = 0;
  bool has_sinks = false;

  bool is_biased(size_t input_count) const { return input_count == (has_sinks ? 6 : 5); }

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  double flops(const Signature& signature) const;
};

Value write_cache(Value cache, Value x, Value first_slot);
Value attend_to_cache(CachedAttention op, Value q, Value keys, Value values, Value seen, Value bias = {},
                      Value sinks = {});

}  // namespace redco
