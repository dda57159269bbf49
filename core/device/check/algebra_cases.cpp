#include "core/device/check/algebra_cases.h"

#include <cmath>
#include <functional>

#include "core/ir/graph.h"
#include "core/ir/ops/expression.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

using Formula = std::function<Expr(const Expr& a, const Expr& b)>;

// Its inputs are in the order in which the formula first uses them.
Pointwise op_of(const Formula& formula, DType dtype = DType::f32) {
  Graph graph;
  const Value a = input(graph, "a", {dtype, {}});
  return compile(formula(a, input(graph, "b", {dtype, {}}))).value().op;
}

double awkward(int64_t index) {
  constexpr double kNumbers[] = {NAN, HUGE_VAL, -HUGE_VAL, 0, -1, 3e9, -3e9};
  return kNumbers[index % std::size(kNumbers)];
}

void add_real_expressions(KernelCaseList& list) {
  const Extent a = list.dim("a", 3, 2, 7);
  const Extent b = list.dim("b", 5, 8, 61);
  const Extent c = list.dim("c", 37, 40, 301);
  const Pointwise arithmetic = op_of([](auto x, auto y) { return -(x * y - 0.3) / (sqrt(y * y + 1) + floor(x)); });
  list.add("arithmetic", arithmetic).in({a, b, c}).between(0, 3).in({a, b, c}).out({a, b, c});
  list.add("repeated", arithmetic).in({a, b, c}).between(0, 3).in(DType::f32, {b}).out({a, b, c}).over(0);
  list.add("strided", arithmetic)
      .in({c, a})
      .between(0, 3)
      .in({b, c})
      .padded()
      .out({a, b, c})
      .strided({1, a.size, a.size * b.size});
  list.add("scalar", arithmetic).in({}).between(0, 3).in({}).out(DType::f32, {});
  const Pointwise scaled = op_of([](auto x, auto) { return round_to_bf16(x * -27.7); });
  list.add("accumulate", scaled).in({a, b, c}).out({a, b, c}).accumulating();

  const std::pair<const char*, Expr (*)(const Expr&)> functions[] = {
      {"exp", exp},         {"log", log}, {"log1p", log1p}, {"tanh", tanh},
      {"sigmoid", sigmoid}, {"erf", erf}, {"sin", sin},     {"cos", cos}};
  const Extent few = KernelCaseList::dim("few", 49);
  for (const auto& each : functions) {
    const Pointwise op = op_of([&](auto x, auto) { return each.second(x); });
    list.add(each.first, op).in({b, c}).between(-0.9, 6).out({b, c}).over(0);
    list.add(std::string(each.first) + "_awkward", op).in({few}).holding(awkward).out({few});
  }

  const std::pair<const char*, Formula> choices[] = {
      {"minimum", minimum},
      {"maximum", maximum},
      {"compare", [](auto x, auto y) { return where(less(x, y), x, 1.5) + less_equal(x, y) + 2 * equal(x, y); }},
      {"truncate", [](auto x, auto y) { return to_real(to_integer(x - y)); }}};
  for (const auto& [name, formula] : choices) {
    list.add(name, op_of(formula)).in({b, c}).in({c}).out({b, c});
    list.add(std::string(name) + "_awkward", op_of(formula)).in({few}).holding(awkward);
    list.in({few}).holding([](int64_t index) { return awkward(index / 7); }).out({few});
  }
}

void add_integer_expressions(KernelCaseList& list) {
  using enum DType;
  const Extent row = list.dim("row", 5, 8, 61, 1 << 25);
  const Extent column = list.dim("column", 37, 40, 301, 3);
  const Pointwise arithmetic = op_of(
      [](auto x, auto y) {
        return where(less(x, y), x / y, x * y) + minimum(x, y) - maximum(x, 3) + less_equal(x, y) - equal(x, y);
      },
      i32);
  list.add("integers", arithmetic)
      .in(i32, {row, column})
      .between(-1e8, 1e8)
      .in(i32, {column})
      .between(-4, 5)
      .out(i32, {row, column});
  list.add("bytes", arithmetic)
      .in(i8, {row, column})
      .between(-9, 9)
      .in(i8, {row})
      .between(-4, 5)
      .out(i8, {row, column})
      .over(0);

  Graph graph;
  const Expr distance = iota(graph, {row.name, row.size}) - 2 * iota(graph, {column.name, column.size});
  list.add("coordinates", compile(distance).value().op).out(i32, {row, column});
  const Value x = input(graph, "x", {f32, {}});
  list.add("masked", compile(where(equal(distance / 2 * 2, distance), x, 0)).value().op)
      .in({row, column})
      .out({row, column});
}

}  // namespace

void add_algebra_cases(KernelCaseList& list) {
  add_real_expressions(list);
  add_integer_expressions(list);

  const Extent a = list.dim("a", 3, 2, 7, 5);
  const Extent b = list.dim("b", 5, 8, 61, 1000);
  const Extent c = list.dim("c", 37, 40, 301);
  list.add("last", Scan{"c"}).in({a, b, c}).out(DType::f32, {a, b, c});
  list.add("first_reverse", Scan{"c", true}).in({c, a}).out(DType::f32, {c, a});
  list.add("integers", Scan{"c"}).in(DType::i32, {a, c, b}).between(-5e6, 5e6).out(DType::i32, {a, c, b});

  const auto with_ties = [](int64_t index) {
    return index % 11 == 0 ? NAN : index % 7 == 0 ? -HUGE_VAL : static_cast<double>(index % 3);
  };
  list.add("few", TopK{}).in({a, b, c}).out(DType::i32, {a, b, KernelCaseList::dim("k", 3)});
  list.add("all_with_ties", TopK{})
      .in({a, c})
      .holding(with_ties)
      .out(DType::i32, {a, KernelCaseList::dim("k", c.size)});

  const Extent row = KernelCaseList::dim("row", 2);
  list.add("long_rows", TopK{})
      .in({row, list.dim("vocab", 301, 4200, 9001)})
      .holding(with_ties)
      .out(DType::i32, {row, KernelCaseList::dim("k", 3)});

  list.add("shard", Random{uint64_t{1} << 40}).in_random_key().out(DType::i32, {a, b, list.dim("c", 37, 48, 301, 24)});
  list.add("packed", Random{3}).in_token_keys(a, c).out(DType::i32, {a, b, c, KernelCaseList::dim("d", 5)});
}

}  // namespace redco
