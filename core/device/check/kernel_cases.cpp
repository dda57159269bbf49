#include "core/device/check/kernel_cases.h"

#include <cmath>
#include <set>

#include "core/base/random.h"
#include "core/device/check/algebra_cases.h"
#include "core/device/check/attention_cases.h"
#include "core/device/check/compact_cases.h"
#include "core/device/check/expert_cases.h"
#include "core/device/check/module_cases.h"
#include "core/device/kernel_ops.h"

namespace redco {
namespace {

using enum DType;
using List = KernelCaseList;

void add_movement(List& list) {
  const Extent a = list.dim("a", 3, 2, 7);
  const Extent b = list.dim("b", 5, 8, 61);
  const Extent c = list.dim("c", 37, 40, 301);
  list.add("plain", Fill{0.3F}).out({a, b, c});
  list.add("scalar", Fill{-7}).out({});

  const DType other = list.dtype() == f32 ? bf16 : f32;
  list.add("convert", Copy{}).in({a, b, c}).out(other, {a, b, c});
  list.add("plain", Copy{}).in({a, b, c}).out({a, b, c});
  list.add("accumulate", Copy{}).in({a, b, c}).out({a, b, c}).accumulating();
  list.add("convert_accumulate", Copy{}).in({a, b, c}).padded().out(other, {a, b, c}).accumulating();
  list.add("box", Copy{}).in({a, b, c}).strided({2 * b.size * c.size, c.size}).out({a, b, c}).padded();
  list.add("transpose", Copy{}).in({a, c, b}).out({b, a, c});
  list.add("scatter", Copy{}).in({b, c}).out({b, c}).strided({1, b.size + 8}).accumulating();
  list.add("repeat_rows", Copy{}).in({c}).out({a, b, c});
  list.add("repeat_inside", Copy{}).in(f32, {b}).out({a, b, c});
  list.add("repeat_scalar", Copy{}).in({}).out({b, c}).accumulating();
  list.add("bytes", Copy{}).in(i8, {c, b}).between(-128, 128).out(i8, {a, b, c}).padded();
  list.add("scalar", Copy{}).in({}).out(other, {});
  list.add("not_finite", Copy{})
      .in({c})
      .holding([](int64_t i) { return i % 2 == 0 ? NAN : -INFINITY; })
      .out(other, {c});
  if (list.dtype() == f32) list.add("integers", Copy{}).in(i32, {b, c}).between(-2e9, 2e9).out(i32, {a, b, c}).padded();
}

void add_arithmetic(List& list) {
  const Extent a = list.dim("a", 3, 2, 7);
  const Extent b = list.dim("b", 7, 8, 61);
  const Extent c = list.dim("c", 45, 48, 301);
  list.add("bias", Add{}).in({a, b, c}).in({c}).out({a, b, c});
  list.add("plain", Add{}).in({a, b, c}).in({a, b, c}).out({a, b, c});
  list.add("over_first", Add{}).in({a, b, c}).in({b, c}).out({a, b, c}).over(0);
  list.add("over_second", Add{}).in({a, b, c}).in({a, b, c}).out({a, b, c}).over(1);
  list.add("scalar_term", Add{}).in({c}).in({}).out({c});

  const Extent wide = list.dim("wide", 2501, 2560, 30011);
  const Extent tall = list.dim("tall", 301, 304, 2003);
  for (const Reduce op : {Reduce{Reduction::sum}, Reduce{Reduction::max}}) {
    // All terms are negative: a sum does not cancel, and a max cannot start from 0.
    const auto start = [&](const char* name, const Extents& x) -> List& {
      return list.add(op.attributes() + name, op).in(x).between(-3, -1);
    };
    const bool sums = op.reduction == Reduction::sum;
    start("_rows", {a, b, c}).padded().out(f32, {a, b}).accumulating(sums);
    start("_wide_rows", {a, wide}).out(f32, {a});
    start("_columns", {a, b, c}).padded().out(f32, {c}).accumulating(sums);
    start("_tall_columns", {tall, c}).out(f32, {c});
    start("_middle", {a, b, c}).out(f32, {a, c});
    start("_all", {a, b, c}).out(f32, {});
  }
}

void add_products(List& list) {
  const Extent m = list.dim("m", 19, 24, 203);
  const Extent n = list.dim("n", 37, 40, 531);
  const Extent k = list.dim("k", 29, 32, 411);
  const auto start = [&](const char* name) -> List& { return list.add(name, Contract{}); };
  start("forward_bias").in({m, k}).in({n, k}).in({n}).out({m, n});
  start("forward_padded").in({m, k}).padded().in({n, k}).padded().out({m, n}).padded();
  start("forward_f32").in({m, k}).in({n, k}).out(f32, {m, n});
  start("input_gradient").in({m, k}).padded().in({k, n}).padded().out({m, n});
  start("input_gradient_accumulate").in({m, k}).in({k, n}).out({m, n}).accumulating();
  start("bias_accumulate").in({m, k}).in({k, n}).in({n}).out({m, n}).padded().accumulating();
  start("weight_gradient").in({k, n}).padded().in({k, m}).out(f32, {n, m});
  start("weight_gradient_accumulate").in({k, m}).in({k, n}).out(f32, {m, n}).padded().accumulating();
  start("both_transposed").in({k, m}).in({n, k}).out({m, n});
  start("vector").in({k}).in({n, k}).out({n});
  start("column").in({m, k}).in({k}).out({m});
  start("outer").in({m}).in({n}).out({m, n});
  const Extent one = List::dim("one", 1);
  start("one_term").in({m, one}).in({n, one}).out({m, n});
  const Extent two = List::dim("two", 2);
  const Extent three = List::dim("three", 3);
  const Extent few = list.dim("few", 5, 8, 33);
  start("many_dimensions").in({two, few, three, k}).in({three, k, one, m}).out({two, few, one, m});
  const Extent deep = list.dim("deep", 1031, 1024, 5003);
  start("deep").in({few, deep}).in({deep, m}).out({few, m});
  // A vocabulary is odd under any sizing, and only the rows of its logits are padded.
  const Extent word = list.dim("word", 43, 43, 515);
  const Extent hidden = List::dim("hidden", 24);
  start("logits").in({m, hidden}).in({word, hidden}).in({word}).out({m, word}).padded();
  start("logits_input_gradient").in({m, word}).padded().in({word, hidden}).out({m, hidden}).accumulating();
  start("logits_weight_gradient").in({m, word}).padded().in({m, hidden}).out(f32, {word, hidden}).accumulating();
}

void add_activations(List& list) {
  using enum Nonlinearity;
  const Extents x{list.dim("row", 7, 8, 131), list.dim("feature", 75, 72, 523)};
  const Extents extremes{List::dim("feature", 41)};
  const auto spread = [](int64_t index) { return std::pow(static_cast<double>(index - 20), 3) / 8; };
  for (const Nonlinearity function : {silu, gelu, gelu_tanh, relu, tanh}) {
    const Activation op{function};
    const ActivationGrad grad{function};
    const std::string name = op.attributes();
    list.add(name + "_gated", op).in(x).between(-6, 6).in(x).out(x);
    list.add(name + "_in_place", op).in(x).between(-6, 6).out(x).over(0);
    list.add(name + "_extremes", op).in(extremes).holding(spread).out(extremes);
    list.add(name + "_gated", grad).in(x).in(x).between(-6, 6).in(x).out(x).over(1).out(x).over(2);
    list.add(name, grad).in(x).in(x).between(-6, 6).out(x);
    list.add(name + "_extremes", grad).in(extremes).in(extremes).holding(spread).out(extremes);
  }
}

void add_gathers(List& list) {
  const Extent word = list.dim("word", 11, 16, 203, 20);
  const Extent batch = list.dim("batch", 3, 2, 3);
  const Extent seq = list.dim("seq", 13, 16, 101);
  const Extent few = List::dim("few", 3);
  const Extent feature = list.dim("feature", 21, 24, 301);
  const Extent wide = list.dim("wide", 1101, 1104, 1101);
  const auto in_ids = [&](const Extents& ids) -> List& {
    return list.in(i32, ids).between(17, static_cast<double>(23 + word.size));
  };
  list.add("shard", Gather{22}).in({word, feature});
  in_ids({batch, seq}).out({batch, seq, feature});
  list.add("wide", Gather{}).in({word, few, wide});
  in_ids({batch}).out({batch, few, wide});

  list.add("frozen_row", Scatter{22}).in({batch, seq, feature});
  in_ids({batch, seq}).out(f32, {word, feature});
  list.add("accumulate", Scatter{}).in({seq, few, feature});
  in_ids({seq}).out(f32, {word, few, feature}).accumulating();
  list.add("wide", Scatter{}).in({seq, wide});
  in_ids({seq}).out(f32, {word, wide});
  const Extent token = list.dim("token", 1201, 1200, 30001);
  list.add("many_tokens", Scatter{}).in({token, few}).in(i32, {token}).between(-1, 30).out(f32, {word, few});
}

void add_norms(List& list) {
  const Extent feature = list.dim("feature", 45, 48, 301);
  const Extent wide = list.dim("wide", 2101, 2112, 9001);
  const Extent narrow = list.dim("narrow", 7, 8, 20);
  const Extents x{list.dim("batch", 3, 2, 3), list.dim("seq", 7, 8, 101), feature};
  const Extents wide_x{list.dim("row", 3, 2, 11), wide};
  const Extents tall_x{list.dim("row", 301, 304, 4001), narrow};
  for (const Norm op : {Norm{true, 1e-5F}, Norm{false, 0.25F}}) {
    const NormGrad grad{op};
    const std::string name = op.attributes();
    list.add(name + "_bias", op).in(x).between(-1, 3).in(f32, {feature}).in(f32, {feature}).out(x);
    list.add(name + "_wide", op).in(wide_x).in(f32, {wide}).out(wide_x);
    // The mean of the squares, less the square of the mean, would lose the variance.
    list.add(name + "_far_from_zero", op).in(tall_x).between(20, 24).in(f32, {narrow}).out(tall_x);

    const auto start = [&](const char* suffix, const Extents& shape) -> List& {
      return list.add(name + suffix, grad).in(shape).in(shape).between(-1, 3).in(f32, {shape.back()}).out(shape);
    };
    start("_accumulate", x).accumulating().out(f32, {feature}).accumulating().out(f32, {feature}).accumulating();
    start("_frozen", x);
    start("_wide", wide_x).out(f32, {wide});
    start("_tall", tall_x).out(f32, {narrow}).accumulating().out(f32, {narrow});
  }
}

void add_rotations(List& list) {
  const Extents tokens{list.dim("batch", 3, 2, 3), list.dim("seq", 5, 8, 101)};
  const Extent head_dim = list.dim("head_dim", 38, 64, 80);
  const Extents x{tokens[0], tokens[1], List::dim("kv", 2), list.dim("group", 3, 1, 2), head_dim};
  const auto start = [&](const char* name, Rotary op, int64_t pairs) -> List& {
    list.add(name, op).in(x).in(i32, tokens).between(0, 9);
    return list.in(f32, {List::dim("position", 9), List::dim("half", 2), List::dim("pair", pairs)}).out(x);
  };
  start("halves", {}, head_dim.size / 2).over(0);
  start("halves_inverse_partial", {.inverse = true}, 8);
  start("interleaved_partial", {.interleaved = true}, 11);
  start("interleaved_inverse", {.interleaved = true, .inverse = true}, head_dim.size / 2).over(0);
}

void add_dropouts(List& list) {
  const Extents x{list.dim("batch", 3, 2, 3, 5), list.dim("seq", 7, 8, 101, 1000), list.dim("hidden", 45, 48, 301, 24)};
  list.add("shard", Dropout{0.1F, 7}).in(x).in_random_key().out(x);
  list.add("packed", Dropout{0.1F, 7}).in(x).in_token_keys(x[0], x[1]).out(x);
  const Extents row{list.dim("hidden", 2101, 2112, 70001, 3)};
  list.add("one_row", Dropout{0.75F, uint64_t{1} << 40}).in(row).in_random_key().out(row).over(0);
}

void add_softmaxes(List& list) {
  const auto start = [&](const char* name, const Op& op, Extents rows, const Extent& classes, bool padded) {
    const Extents statistics = rows;
    rows.push_back(classes);
    // Without the shift, the exponentials overflow.
    list.add(name, op).in(rows).between(88, 100);
    if (padded) list.padded();
    list.in(f32, statistics).between(100, 101).in(i32, statistics).holding([classes](int64_t row) {
      const int64_t edges[] = {classes.origin + classes.size - 1, classes.origin, -100, classes.origin - 1,
                               classes.origin + classes.size};
      return static_cast<double>(row < std::ssize(edges) ? edges[row] : classes.origin + row * 7 % classes.size);
    });
    if (op.is<SoftmaxSums>()) {
      list.out(f32, statistics).out(f32, statistics);
      return;
    }
    list.in(f32, statistics).in(f32, statistics).out(rows);
    if (padded) list.padded().over(0);
  };
  for (const Op& op : {Op{SoftmaxSums{}}, Op{SoftmaxSumsGrad{}}}) {
    start("padded_shard", op, {List::dim("batch", 2), list.dim("seq", 7, 8, 101)}, list.dim("word", 45, 48, 531, 40),
          true);
    start("wide", op, {List::dim("token", 3)}, list.dim("word", 2501, 2560, 50257), false);
    start("two_classes", op, {list.dim("token", 301, 304, 301)}, List::dim("word", 2), false);
  }
}

void add_updates(List& list) {
  constexpr int kManyTensors = 150;
  const auto tensor = [&](int index) -> Extents {
    if (index == 1) return {};
    if (index == 2) return {list.dim("row", 67, 64, 301), list.dim("column", 71, 72, 401)};
    return {list.dim("feature", 1 + index % 37, 8 + index % 5 * 8, 1 + index * 13)};
  };
  for (const int tensors : {3, 1, kManyTensors}) {
    list.add(std::to_string(tensors) + "_tensors", SumSquares{});
    for (int index = 0; index < tensors; ++index) list.in(tensor(index));
    list.out({}).accumulating(tensors == 3);
  }
  const auto add = [&](const char* name, const Update& op, int tensors, int step, double factor) {
    list.add(name, op).in({}).equal_to(0.25).in(i32, {}).equal_to(step).in({}).equal_to(factor);
    for (int index = 0; index < tensors; ++index) {
      list.in(tensor(index)).in(tensor(index));
      if (op.moment_count() > 0) list.in(tensor(index)).between(-0.5, 0.5).in(tensor(index)).between(0.01, 0.1);
    }
  };
  const Update adamw{Update::Rule::adamw, 0.9, 0.999, 0.05F, 0.1F};
  add("adamw", adamw, 3, 2, 0.5);
  add("adamw_many_tensors", {Update::Rule::adamw, 0, 0.95, 1e-8F, 0}, kManyTensors, 100000, 1);
  add("adamw_skipped", adamw, 3, 1, NAN);
  add("sgd_many_tensors", {.rule = Update::Rule::sgd, .weight_decay = 0.1F}, kManyTensors, 1, 0.5);
  add("sgd_skipped", {.rule = Update::Rule::sgd, .weight_decay = 0.1F}, 1, 1, NAN);
}

void add_permutations(List& list) {
  const Extent a = list.dim("a", 3, 2, 7);
  const Extent b = list.dim("b", 5, 8, 61);
  const Extent c = list.dim("c", 37, 40, 301);
  const Extent d = List::dim("d", 2);
  list.add("heads_first", Copy{}).in({b, c, a, d}).out({a, d, b, c});
  list.add("heads_last", Copy{}).in(f32, {a, d, b, c}).out({b, c, a, d}).accumulating();
}

void add_shared_gathers(List& list) {
  const Extent word = list.dim("word", 11, 16, 203, 20);
  const Extent batch = list.dim("batch", 3, 2, 3);
  const Extent seq = list.dim("seq", 13, 16, 101);
  const Extent few = List::dim("few", 3);
  const Extent feature = list.dim("feature", 21, 24, 301);
  const auto in_ids = [&](const Extents& ids) -> List& {
    return list.in(i32, ids).between(17, static_cast<double>(23 + word.size));
  };
  list.add("table_for_each_row", Gather{}).in({batch, word, feature});
  in_ids({batch, seq}).out({batch, seq, feature});
  list.add("table_for_each_id", Gather{}).in({batch, few, word, feature});
  in_ids({batch, few}).out({batch, few, feature});
  list.add("same_ids_for_each_table", Gather{}).in({batch, few, word});
  in_ids({few, seq}).out({batch, few, seq});
  list.add("integers", Gather{}).in(i32, {word, feature}).between(-2e9, 2e9);
  in_ids({seq}).out(i32, {seq, feature});
  list.add("same_ids_for_each_table", Scatter{}).in({batch, seq});
  in_ids({seq}).out(f32, {batch, word});
  list.add("table_for_each_row", Scatter{22}).in({batch, seq, feature});
  in_ids({batch, seq}).out(f32, {batch, word, feature});
  list.add("table_for_each_id", Scatter{}).in({batch, few, feature});
  in_ids({batch, few}).out(f32, {batch, few, word, feature}).accumulating();
}

void add_batched_products(List& list) {
  const Extent m = list.dim("m", 9, 16, 131);
  const Extent n = list.dim("n", 37, 40, 129);
  const Extent k = list.dim("k", 13, 16, 130);
  const Extent two = List::dim("two", 2);
  const Extent three = List::dim("three", 3);
  list.add("batched", Contract{}).in({two, three, m, k}).in({two, three, n, k}).out({two, three, m, n});
  list.add("batched_transposed", Contract{}).in({three, k, m}).in({three, k, n}).out(f32, {three, m, n}).accumulating();
  list.add("batched_vectors", Contract{}).in({m, k}).in({m, k}).out({m});
}

// As in generation.
void add_thin_products(List& list) {
  const Extent m = list.dim("m", 7, 8, 13);
  const Extent n = list.dim("n", 83, 80, 1031);
  const Extent k = list.dim("k", 53, 64, 411);
  list.add("thin_bias", Contract{}).in({m, k}).in({n, k}).padded().in({n}).out({m, n}).padded();
  list.add("thin_accumulate", Contract{}).in({m, k}).padded().in({k, n}).padded().out({m, n}).accumulating();
  list.add("thin_vector", Contract{}).in({k}).in({k, n}).out(f32, {n});
}

void add_residuals(List& list) {
  const Extent m = list.dim("m", 19, 24, 103);
  const Extent n = list.dim("n", 83, 80, 231);
  const Extent k = list.dim("k", 53, 64, 311);
  const Extent few = List::dim("few", 3);
  list.add("residual", Contract{}).in({m, k}).in({n, k}).in({m, n}).out({m, n});
  list.add("bias_residual", Contract{}).in({m, k}).in({k, n}).in({n}).in({m, n}).out({m, n});
  list.add("residual_in_place", Contract{}).in({m, k}).in({n, k}).in({n}).in({m, n}).out({m, n}).over(3);
  list.add("thin_residual", Contract{}).in({few, k}).in({n, k}).in({n}).in({few, n}).out({few, n});
  list.add("residual", Dropout{0.2F, 9}).in({m, n}).in_random_key().in({m, n}).out({m, n}).over(2);
}

std::vector<KernelCase> draw_cases(uint64_t seed, DType dtype, Sizing sizing) {
  List list(fold(fold(seed, static_cast<uint64_t>(dtype)), static_cast<uint64_t>(sizing)), dtype, sizing);
  for (const auto add : {add_movement,
                         add_permutations,
                         add_arithmetic,
                         add_algebra_cases,
                         add_products,
                         add_thin_products,
                         add_batched_products,
                         add_activations,
                         add_gathers,
                         add_shared_gathers,
                         add_norms,
                         add_rotations,
                         add_dropouts,
                         add_residuals,
                         add_attention_cases,
                         add_cache_cases,
                         add_softmaxes,
                         add_expert_cases,
                         add_linear_attention_cases,
                         add_compact_cases,
                         add_module_cases}) {
    add(list);
  }
  if (dtype == f32) add_updates(list);
  return list.take();
}

}  // namespace

std::vector<KernelCase> kernel_cases(uint64_t seed, Coverage coverage) {
  std::vector<KernelCase> cases;
  for (const DType dtype : {f32, bf16}) {
    for (const Sizing sizing : {Sizing::odd, Sizing::aligned, Sizing::large}) {
      if ((sizing == Sizing::large) != (coverage == Coverage::large)) continue;
      std::set<std::string_view> seen;
      for (KernelCase& each : draw_cases(seed, dtype, sizing)) {
        const bool is_new_op = seen.insert(each.call.op.name()).second;
        if (coverage != Coverage::quick || is_new_op) cases.push_back(std::move(each));
      }
    }
  }
  return cases;
}

}  // namespace redco
