// Scaled dot-product attention with grouped queries.
#pragma once

#include "core/base/portable.h"
#include "core/ir/op_rules.h"
#include "core/ir/ops/softmax.h"

namespace redco {

// Which keys a query may see, by position.
struct AttentionMask {
  bool causal = false;
  int64_t window = 0;        // if positive, only keys fewer than this many positions away
  int64_t query_offset = 0;  // the position of the first query among the keys

  bool operator==(const AttentionMask&) const = default;
};

struct KeyRange {
  int64_t begin;
  int64_t end;
};

REDCO_PORTABLE KeyRange visible_keys(const AttentionMask& mask, int64_t query, int64_t key_count) {
  const int64_t position = query + mask.query_offset;
  const int64_t begin = mask.window > 0 && position >= mask.window ? position - mask.window + 1 : 0;
  const int64_t end = mask.causal ? position + 1 : (mask.window > 0 ? position + mask.window : key_count);
  return {begin, end < key_count ? end : key_count};
}

// The other way round. It may be empty, and then may begin past its end.
REDCO_PORTABLE KeyRange seeing_queries(const AttentionMask& mask, int64_t key, int64_t query_count) {
  const int64_t same = key - mask.query_offset;
  const int64_t begin = mask.causal ? same : (mask.window > 0 ? same - mask.window + 1 : 0);
  const int64_t end = mask.window > 0 ? same + mask.window : query_count;
  return {begin > 0 ? begin : 0, end < query_count ? end : query_count};
}

// (T q [batch, query, kv, group, head_dim], T k, T v [batch, key, kv, head_dim]
//  [, i32 query_segments [batch, query], i32 key_segments [batch, key]] [, T bias [kv, group, query, key]]
//  [, f32 sinks [kv, group]] [, i32 dropout_key]) -> (T output like q, f32 log_sum_exp [batch, kv, group, query]).
//
// A score is scale * q.k + bias. With segments, a query sees only the keys of its own. Segments count up from 1 along a
// row, and 0 marks the padding at its end, which sees nothing. A query that sees nothing gives zeros and takes no
// gradient. Dropout acts on the probabilities, at coordinates (batch, kv, group, query, key), where the keys count from
// the first of the query's segment; see Dropout.
//
// With a cap and no bias, a score s becomes cap * tanh(s / cap). A head's sink is one more score that all its queries
// see, whose value is zero.
//
// Unless there is a bias, a shard may hold only some of the queries. It still holds all the keys.
struct Attention {
  static constexpr std::string_view kName = "attention";
  float scale = 1;
  AttentionMask mask;
  bool segmented = false;
  bool biased = false;
  float dropout = 0;
  uint64_t site = 0;
  int64_t usual_segment = 0;  // if positive, the length of the segment that a usual query is in; only for its cost
  int64_t most_segments = 0;  // if positive, a row has no more, and the keys' segments are the queries' own
  float soft_cap = 0;
  bool has_sinks = false;

  int bias_position() const { return segmented ? 5 : 3; }
  int sinks_position() const { return bias_position() + (biased ? 1 : 0); }
  int input_count() const { return sinks_position() + (has_sinks ? 1 : 0) + (dropout > 0 ? 1 : 0); }

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::vector<Value> decompose(const Inputs& inputs) const;
  double flops(const Signature& signature) const;
  std::string attributes() const;
};

// (Attention's inputs, T output, f32 log_sum_exp, T doutput) -> (T dq, T dk, T dv [, f32 dbias]).
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";
  Attention attention;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  double flops(const Signature& signature) const;
  std::string attributes() const { return attention.attributes(); }
};

struct AttentionInputs {
  Value q, k, v;
  Value query_segments, key_segments;
  Value bias;
  Value dropout_key;
  Value sinks;
};

// The keys' dimension, where the queries have its own name.
constexpr const char* kKeyDim = "key";

// Sets `segmented`, `biased` and `has_sinks` from the inputs given.
Value attend(Attention attention, const AttentionInputs& inputs);

// These two serve decompositions. A cap of 0 is none.
Expr soft_capped(const Expr& scores, float cap);
Softmax with_sinks(const Softmax& softmax, Symbol dim, Value sinks);

}  // namespace redco
