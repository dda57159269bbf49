#include "core/device/check/attention_cases.h"

#include <cmath>

#include "core/base/random.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/fused/delta_rule.h"
#include "core/ir/ops/fused/short_convolution.h"

namespace redco {
namespace {

using enum DType;
using List = KernelCaseList;

// Rows of two or three segments, then padding. The third row is all padding.
Contents segments(int64_t length) {
  return [length](int64_t index) {
    const int64_t row = index / length;
    const int64_t position = index % length;
    if (row == 2 || position >= length - length / 5 * row) return 0.0;
    return 1.0 + (position >= length / (3 + row) ? 1 : 0) + (row == 0 && position >= length - 2 ? 1 : 0);
  };
}

struct AttentionDims {
  Extent batch, query, key, kv, group, head_dim;
};

void add_attention(List& list, const std::string& name, Attention op, const AttentionDims& dims, bool dbias = false) {
  const auto& [batch, query, key, kv, group, head_dim] = dims;
  const Extents q{batch, query, kv, group, head_dim};
  const Extents k{batch, key, kv, head_dim};
  const Extents bias{kv, group, query, key};
  const Extents statistics{batch, kv, group, query};
  op.scale = 1 / std::sqrt(static_cast<float>(head_dim.size));
  const auto start = [&](const Op& pass) -> List& {
    list.add(name, pass).in(q).in(k).in(k);
    if (op.segmented) list.in(i32, {dims.batch, dims.query}).holding(segments(dims.query.size));
    if (op.segmented) list.in(i32, {dims.batch, dims.key}).holding(segments(dims.key.size));
    if (op.biased) list.in(bias);
    if (op.has_sinks) list.in(f32, {dims.kv, dims.group});
    if (op.dropout == 0) return list;
    return op.segmented ? list.in_token_keys(dims.batch, dims.query) : list.in_random_key();
  };
  start(op).out(q).out(f32, statistics);
  start(AttentionGrad{op}).in(q).in(f32, statistics).in(q).out(q).out(k).out(k);
  if (dbias) list.out(f32, bias);
}

// No query lists the slots whose numbers are multiples of this, and they hold NaNs.
constexpr int64_t kUnlistedPeriod = 5;

// The first query's list is full, the third's is empty, and the others end at a -1 that more slots follow.
Contents slot_lists(int64_t places, int64_t slots) {
  return [places, slots](int64_t index) {
    const int64_t query = index / places;
    const int64_t place = index % places;
    if (place == (query == 2 ? 0 : places - query * places / 7)) return -1.0;
    const int64_t slot = (place * 7 + query * 3) % (slots - 1);
    return static_cast<double>(slot % kUnlistedPeriod == 0 ? slot + 1 : slot);
  };
}

void add_cached_attention(List& list, const char* name, CachedAttention op, const AttentionDims& dims,
                          const Extent& place, bool biased) {
  const auto& [batch, query, slot, kv, group, head_dim] = dims;
  const Extents q{batch, query, kv, group, head_dim};
  const auto cache = [slots = slot.size, width = kv.size * head_dim.size](uint64_t key) {
    return [=](int64_t index) {
      const double number = static_cast<double>(fold(key, index) >> 11) * 0x1p-51 - 2;
      return index / width % slots % kUnlistedPeriod == 0 ? NAN : number;
    };
  };
  list.add(name, op).in(q);
  for (const uint64_t key : {1, 2}) list.in({batch, slot, kv, head_dim}).holding(cache(key));
  list.in(i32, {batch, query, place}).holding(slot_lists(place.size, slot.size));
  // Without the shift, the exponentials overflow.
  if (biased) list.in({List::dim("distance", place.size), kv, group}).between(88, 94);
  if (op.has_sinks) list.in(f32, {kv, group});
  list.out(q);
}

void add_delta_rule(List& list, const char* name, const AttentionDims& dims, const Extent& value) {
  const Extents v{dims.batch, dims.query, dims.kv, dims.group, value};
  const Extents k{dims.batch, dims.query, dims.kv, dims.head_dim};
  const Extents gates{dims.batch, dims.query, dims.kv, dims.group};
  const double spread = 1.5 / std::sqrt(static_cast<double>(dims.head_dim.size));
  const auto log_decay = [](int64_t index) {
    return index % 23 == 22 ? -HUGE_VAL : -0.05 * static_cast<double>(index % 7);
  };
  const auto start = [&](const std::string& title, const Op& pass) -> List& {
    return list.add(title, pass)
        .in(v)
        .in(k)
        .in(k)
        .between(-spread, spread)
        .in(f32, gates)
        .holding(log_decay)
        .in(f32, gates)
        .between(0, 1);
  };
  start(std::string(name) + "_last_state", DeltaRule{})
      .out(v)
      .out(f32, {dims.batch, dims.kv, dims.group, value, dims.head_dim});
  start(name, DeltaRule{}).out(v);
  start(name, DeltaRuleGrad{}).in(v).out(v).out(k).out(k).out(f32, gates).out(f32, gates);
}

}  // namespace

void add_attention_cases(List& list) {
  const AttentionDims self{list.dim("batch", 2, 2, 2, 5), list.dim("query", 11, 16, 150),
                           list.dim("key", 11, 16, 150),  list.dim("kv", 2, 1, 2, 3),
                           list.dim("group", 3, 2, 2, 1), list.dim("head_dim", 7, 16, 40)};
  AttentionDims cross = self;
  cross.batch = List::dim("batch", 3);
  cross.key = list.dim("key", 19, 24, 221);
  cross.group = List::dim("group", 1);
  AttentionDims lengthy = self;
  lengthy.batch = List::dim("batch", 1);
  lengthy.kv = List::dim("kv", 1);
  lengthy.group = list.dim("group", 1, 1, 2);
  lengthy.query = list.dim("query", 75, 72, 601);
  lengthy.key = list.dim("key", 75, 72, 601);
  AttentionDims wide = lengthy;
  wide.query = list.dim("query", 3, 8, 70);
  wide.head_dim = list.dim("head_dim", 135, 128, 256);
  AttentionDims packed_wide = self;
  packed_wide.kv = List::dim("kv", 1);
  packed_wide.head_dim = list.dim("head_dim", 135, 136, 96);
  AttentionDims packed_long = lengthy;
  packed_long.query = list.dim("query", 75, 152, 200);
  packed_long.key = list.dim("key", 75, 152, 200);
  packed_long.head_dim = list.dim("head_dim", 7, 128, 72);
  AttentionDims some_queries = self;
  some_queries.query = list.dim("query", 5, 8, 70, 4);
  AttentionDims decoding = cross;
  decoding.query = List::dim("query", 1);
  decoding.head_dim = list.dim("head_dim", 33, 64, 64);

  const AttentionMask causal{.causal = true};
  add_attention(list, "causal_segments_dropout", {.mask = causal, .segmented = true, .dropout = 0.2F, .site = 3}, self);
  add_attention(list, "causal", {.mask = causal}, self);
  add_attention(list, "causal_long", {.mask = causal}, lengthy);
  add_attention(list, "causal_window", {.mask = {.causal = true, .window = lengthy.key.size / 4}}, lengthy);
  add_attention(list, "causal_some_queries", {.mask = causal}, some_queries);
  add_attention(list, "window_some_queries", {.mask = {.causal = true, .window = 3}}, some_queries);
  add_attention(list, "dropout_some_queries", {.mask = causal, .dropout = 0.3F}, some_queries);
  add_attention(list, "window_frozen_bias", {.mask = {.window = 4}, .biased = true}, self);
  add_attention(list, "window_past_the_keys", {.mask = {.window = 3, .query_offset = 6}}, self);
  add_attention(list, "full_wide_heads", {}, wide);
  add_attention(list, "segments_wide_heads", {.mask = causal, .segmented = true}, packed_wide);
  add_attention(list, "segments_long", {.mask = causal, .segmented = true}, packed_long);
  add_attention(list, "few_segments", {.mask = causal, .segmented = true, .most_segments = 3}, self);
  add_attention(list, "few_segments_long", {.segmented = true, .most_segments = 4}, packed_long);
  add_attention(list, "few_segments_window",
                {.mask = {.causal = true, .window = 9}, .segmented = true, .most_segments = 3}, self);
  add_attention(list, "segments_window", {.mask = {.window = 21}, .segmented = true, .dropout = 0.1F}, lengthy);
  add_attention(list, "soft_cap", {.mask = causal, .soft_cap = 1.5F}, self);
  add_attention(list, "sinks_segments", {.mask = causal, .segmented = true, .dropout = 0.1F, .has_sinks = true}, self);
  add_attention(list, "cross_segments", {.segmented = true}, cross);
  add_attention(list, "causal_bias", {.mask = causal, .biased = true}, self, true);
  add_attention(list, "cross_everything", {.segmented = true, .biased = true, .dropout = 0.5F}, cross, true);
  add_attention(list, "decoding", {.mask = {.causal = true, .query_offset = cross.key.size - 3}}, decoding);
}

void add_linear_attention_cases(List& list) {
  AttentionDims dims{List::dim("batch", 2),      list.dim("seq", 7, 8, 40),     {},
                     list.dim("kv", 2, 1, 2, 3), list.dim("group", 3, 2, 2, 1), list.dim("key", 7, 16, 40)};
  add_delta_rule(list, "groups", dims, list.dim("value", 5, 8, 70));
  dims.batch = List::dim("batch", 1);
  dims.kv = List::dim("kv", 1);
  dims.group = List::dim("group", 1);
  dims.head_dim = list.dim("key", 135, 128, 256);
  add_delta_rule(list, "wide_heads", dims, list.dim("value", 67, 16, 136));

  const Extents tokens{List::dim("batch", 2), list.dim("seq", 21, 8, 150)};
  const Extents x{tokens[0], tokens[1], list.dim("kv", 3, 2, 3), list.dim("channel", 7, 16, 101)};
  const Extents taps{List::dim("tap", 4), x[2], x[3]};
  const auto positions = [](int64_t index) { return static_cast<double>(index % 13 % 11); };
  list.add("forward", ShortConvolution{}).in(x).in(f32, taps).in(i32, tokens).holding(positions).out(x);
  list.add("transposed", ShortConvolution{true}).in(x).in(f32, taps).in(i32, tokens).holding(positions).out(x);
  for (const bool accumulates : {false, true}) {
    list.add(accumulates ? "accumulate" : "plain", ShortConvolutionGrad{})
        .in(x)
        .in(x)
        .in(i32, tokens)
        .holding(positions);
    list.out(f32, taps).accumulating(accumulates);
  }
}

void add_cache_cases(List& list) {
  const AttentionDims beams{list.dim("batch", 2, 2, 2, 5), List::dim("query", 2),
                            list.dim("slot", 43, 48, 701), list.dim("kv", 2, 1, 3, 3),
                            list.dim("group", 3, 2, 2, 1), list.dim("head_dim", 7, 16, 40)};
  const Extent place = list.dim("place", 37, 32, 601);
  AttentionDims alone = beams;
  alone.batch = List::dim("batch", 1);
  alone.query = List::dim("query", 1);
  AttentionDims few_heads = beams;
  few_heads.kv = List::dim("kv", 1);
  AttentionDims crowded = alone;
  crowded.kv = List::dim("kv", 1);
  crowded.group = list.dim("group", 11, 8, 17);
  AttentionDims wide = alone;
  wide.group = List::dim("group", 1);
  wide.head_dim = list.dim("head_dim", 135, 128, 256);
  add_cached_attention(list, "window_bias", {.scale = 0.25F, .window = place.size * 3 / 4}, beams, place, true);
  add_cached_attention(list, "many_places", {.scale = 0.5F}, few_heads, List::dim("place", 530), false);
  add_cached_attention(list, "beams", {.scale = 0.5F}, beams, place, false);
  add_cached_attention(list, "cap_and_sinks", {.scale = 0.5F, .soft_cap = 1.5F, .has_sinks = true}, beams,
                       List::dim("place", 300), false);
  add_cached_attention(list, "one_place", {}, alone, List::dim("place", 1), false);
  add_cached_attention(list, "large_group_bias", {.scale = 0.25F}, crowded, place, true);
  add_cached_attention(list, "wide_heads", {.scale = 0.125F, .window = 2 * place.size}, wide, place, false);

  const auto add_remember = [&](const char* name, const Extents& features, int64_t tokens, int64_t first_slot) {
    Extents cache{List::dim("batch", 3), beams.key};
    cache.insert(cache.end(), features.begin(), features.end());
    Extents x = cache;
    x[1] = List::dim("token", tokens);
    list.add(name, CacheWrite{}).in(cache).in(x).in(i32, {}).equal_to(static_cast<double>(first_slot));
    list.out(cache).over(0);
  };
  add_remember("middle", {beams.kv, beams.head_dim}, 2, 5);
  add_remember("prompt", {beams.kv, beams.head_dim}, beams.key.size - 3, 0);
  add_remember("last_slot", {beams.head_dim}, 1, beams.key.size - 1);
}

}  // namespace redco
