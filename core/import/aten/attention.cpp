// ATen's scaled dot-product attention.
#include <cmath>

#include "core/import/aten.h"
#include "core/import/masks.h"

namespace redco::pt2 {
namespace {

// Keys whose heads were repeated for the queries' groups, as they were before.
Tensor without_repeated_heads(Tensor x) {
  if (!x.is<Reshaped>() || !x.input(0).is<Expanded>() || x.rank() != 4) return x;
  const Tensor held = compact(x.input(0));
  const bool is_repeated = held.rank() == 5 && held.sizes() == Sizes{x.size(0), held.size(1), 1, x.size(2), x.size(3)};
  return is_repeated ? join_axes(held, 1, 2) : x;
}

// With the scores whole, for any mask. q is [rows, kv, group, query, feature].
Tensor attend_plainly(Args args, Tensor q, Tensor k, Tensor v, double scale, std::optional<Tensor> mask) {
  Tensor scores = product(q * scale, k, {"rhgqf", "rhkf", "rhgqk"});
  if (args.flag("is_causal"))
    scores = where(less_equal(positions(scores, 4, k.size(2)), positions(scores, 3, q.size(3))), scores, -HUGE_VAL);
  if (mask) {
    const Tensor grouped = split_axis(*mask, 1, {q.size(1), q.size(2)});
    scores = grouped.is_integer() ? where(grouped, scores, -HUGE_VAL) : scores + grouped;
  }
  return product(with_dropout(args, softmax(scores, 4), args.real("dropout_p")), v, {"rhgqk", "rhkf", "rhgqf"});
}

// Padding before the tokens is 1, the tokens are 2, and padding after them is 0.
Tensor segments_of(Tensor is_token) { return where(is_token, 2, equal(cumulative_sum(is_token, 1), 0)); }

Tensor attention(Args args) {
  const Tensor query = args.tensor("query");
  require(query.rank() >= 2);
  const auto with_heads = [&](Tensor x, int64_t heads) {
    const Tensor ranked = with_rank(x, std::max(query.rank(), 4));
    Sizes sizes = with_rank(query, ranked.rank()).sizes();
    std::copy(ranked.sizes().end() - 3, ranked.sizes().end(), sizes.end() - 3);
    if (heads > 0) sizes[sizes.size() - 3] = heads;
    return join_axes(expand(ranked, sizes), 0, ranked.rank() - 3);
  };
  Tensor q = to_real(with_heads(query, 0));
  Tensor k = to_real(with_heads(args.tensor("key"), 0));
  Tensor v = to_real(with_heads(args.tensor("value"), k.size(1)));
  if (without_repeated_heads(k).size(1) == without_repeated_heads(v).size(1)) {
    k = without_repeated_heads(k);
    v = without_repeated_heads(v);
  }
  require(product_of(q.sizes()) > 0 && product_of(k.sizes()) > 0 && k.size(3) == q.size(3) && k.size(2) == v.size(2));
  std::optional<Tensor> mask;
  if (args.has("attn_mask"))
    mask = expand(with_heads(args.tensor("attn_mask"), q.size(1)), with_size(q.sizes(), 3, k.size(2)));
  q = split_axis(q, 1, {k.size(1), q.size(1) / k.size(1)});
  const double scale = args.real("scale", 1 / std::sqrt(q.size(4)));

  std::optional<MaskParts> parts = mask ? analyze_mask(*mask) : MaskParts{.band = {.causal = args.flag("is_causal")}};
  const bool has_odd_rows = counts_rows(q.size(0)) && q.size(0) % kRows != 0;
  const double dropout = args.settings.is_training ? args.real("dropout_p") : 0;
  if (!parts || (parts->padding && args.settings.masks_have_gaps) || v.size(3) != k.size(3) || has_odd_rows ||
      !(dropout < 0.999) || counts_rows(q.size(3)) || counts_rows(k.size(2)) || (mask && args.flag("is_causal"))) {
    return attend_plainly(args, q, k, v, scale, mask);
  }

  // The kernel has one dimension of rows, so any windows within a row count as heads.
  const auto by_rows = [&](Tensor x) {
    return counts_rows(x.size(0)) ? join_axes(split_axis(x, 0, {kRows, x.size(0) / kRows}), 1, 2) : x;
  };
  Tensors operands{by_rows(q), by_rows(k), by_rows(v)};
  if (const std::optional<Tensor> padding = parts->padding) {
    args.trace.index_uses.push_back({.step = padding->id, .is_mask = true});
    operands.push_back(segments_of(not_equal(*padding, 0)));
  }
  const Attention op{.scale = static_cast<float>(scale),
                     .mask = parts->band,
                     .dropout = static_cast<float>(dropout),
                     .site = dropout > 0 ? args.site : 0};
  return add_step(op, operands[0].sizes(), operands);
}

}  // namespace

AtenOps attention_ops() {
  return {

      {"scaled_dot_product_attention", attention},
  };
}

}  // namespace redco::pt2
