// What the algebra's functions give, and that each fused op equals the primitives that it stands for.
#include <gmock/gmock.h>

#include <cmath>

#include "core/device/has_kernel.h"
#include "core/ir/autodiff.h"
#include "core/ir/decompose.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/fused/dropout.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/rotary.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/sources.h"
#include "core/ir/verify.h"
#include "tests/harness/compact_state.h"
#include "tests/harness/dice.h"
#include "tests/harness/interpreter.h"

namespace redco {
namespace {

using testing::ElementsAre;

class Algebra : public testing::Test {
 protected:
  Algebra() { graph.begin_block("net", Block::Kind::layer); }

  Value holding(const Shape& shape, std::vector<float> values, DType dtype = DType::f32) {
    const std::string name = "t" + std::to_string(tensors.size());
    tensors[name] = std::move(values);
    return state(graph, {name}, shape, dtype);
  }

  Value drawn(const Shape& shape) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = 2 * dice.signed_fraction();
    return holding(shape, values);
  }

  Value whole(const Shape& shape, std::vector<float> values) { return holding(shape, std::move(values), DType::i32); }

  std::vector<float> values_of(Value value) {
    graph.results = {{"result", value.id}};
    const Graph used = remove_dead_nodes(graph);
    verify(used);
    return interpret(used, tensors).at("result");
  }

  // The output, the states after it, and if it has any the gradients of a random sum of it.
  NamedTensors outcome_of(Graph whole_graph, bool differentiates) {
    if (differentiates) {
      const Value y = whole_graph.value(whole_graph.results[0].value);
      const Value key = pointwise(whole_graph, 7, {DType::i32, {{"half", 2}}});
      const Value loss = sum_to(y * uniform(key, 1, y.shape()), {});
      std::vector<Value> variables;
      for (const Node* node : parameter_nodes(whole_graph)) variables.push_back(whole_graph.value(node->outputs[0]));
      std::erase_if(variables, [](Value value) { return is_integer(value.dtype()); });
      const std::vector<Value> gradients = differentiate(loss, variables);
      for (size_t at = 0; at < gradients.size(); ++at) {
        if (gradients[at]) whole_graph.results.push_back({Symbol("gradient" + std::to_string(at)), gradients[at].id});
      }
    }
    const Graph used = remove_dead_nodes(whole_graph);
    verify(used);
    return interpret(used, tensors);
  }

  void expect_equal_to_primitives(Value y, bool differentiates = true) {
    graph.results = {{"result", y.id}};
    const Graph fused = remove_dead_nodes(graph);
    const Graph primitive = decompose(fused, [](const Op& /*op*/) { return true; });
    EXPECT_TRUE(std::ranges::none_of(primitive.nodes, [](const Node& node) { return node.op.is_fused(); }));
    const NamedTensors expected = outcome_of(fused, differentiates);
    const NamedTensors found = outcome_of(primitive, differentiates);
    ASSERT_EQ(found.size(), expected.size());
    for (const auto& [name, values] : expected) {
      EXPECT_THAT(found.at(name), testing::Pointwise(testing::NanSensitiveFloatNear(1e-5F), values)) << name;
    }
  }

  Graph graph;
  NamedTensors tensors;
  Dice dice{1};
  const Dim batch{"batch", 2}, seq{"seq", 5}, kv{"kv", 2}, group{"group", 3}, head{"head", 6};
  const Value x = holding({batch, seq}, {1, 5, 3, 5, 2, -1, -2, -3, -4, 0});
  const Value key = whole({{"half", 2}}, {12, -34});
};

TEST_F(Algebra, SlicesPadsJoinsAndWindows) {
  EXPECT_THAT(values_of(slice(x, "seq", 1, 2, 2)), ElementsAre(5, 5, -2, -4));
  EXPECT_THAT(values_of(slice(x, "batch", 1, 1)), ElementsAre(-1, -2, -3, -4, 0));
  EXPECT_THAT(values_of(pad(slice(x, "seq", 0, 1), "seq", 1, 2)), ElementsAre(0, 1, 0, 0, 0, -1, 0, 0));
  EXPECT_THAT(values_of(concatenate({slice(x, "seq", 4, 1), slice(x, "seq", 0, 2)}, "seq")),
              ElementsAre(2, 1, 5, 0, -1, -2));
  const SlidingWindow sliding{.position = {"seq", 2}, .tap = {"tap", 2}, .stride = 3, .dilation = 2, .padding = 1};
  EXPECT_THAT(values_of(window(x, "seq", sliding)), ElementsAre(0, 5, 3, 2, 0, -2, -3, 0));
}

TEST_F(Algebra, GathersAndScattersAlongAnyDimension) {
  const Value rows = whole({seq}, {1, 0, 0, 7, 1});
  EXPECT_THAT(values_of(gather(x, "batch", rows)), ElementsAre(-1, 5, 3, 0, 0));
  EXPECT_THAT(values_of(scatter(x, {{"bin", 2}, batch}, "bin", rows)), ElementsAre(8, -5, 3, -1));
}

TEST_F(Algebra, OrdersAndScans) {
  EXPECT_THAT(values_of(top_k(x, "seq", {"k", 3})), ElementsAre(1, 3, 2, 4, 0, 1));
  EXPECT_THAT(values_of(cumulative_sum(x, "seq")), ElementsAre(1, 6, 9, 14, 16, -1, -3, -6, -10, -10));
  EXPECT_THAT(values_of(cumulative_sum(less(2, x), "seq", true)), ElementsAre(3, 3, 2, 1, 0, 0, 0, 0, 0, 0));
}

TEST_F(Algebra, TheFirstOfEqualMaximaGetsTheGradient) {
  EXPECT_THAT(values_of(differentiate(sum_to(max_to(x, {batch}), {}), {x})[0]),
              ElementsAre(0, 1, 0, 0, 0, 0, 0, 0, 0, 1));
  EXPECT_THAT(values_of(differentiate(max_to(x, {}), {x})[0]), ElementsAre(0, 1, 0, 0, 0, 0, 0, 0, 0, 0));
}

TEST_F(Algebra, MultipliesInBatches) {
  const Value y = holding({seq, batch}, {1, 0, 0, 1, 0, 0, 0, 0, 2, 0});
  EXPECT_THAT(values_of(contract(x, y, {batch})), ElementsAre(5, -2));
  EXPECT_THAT(values_of(contract(x, y)), ElementsAre(3));
}

TEST_F(Algebra, IntegersAreExactAndRoundDown) {
  const Expr large = iota(graph, seq) + (1 << 30);
  EXPECT_THAT(values_of((large - (1 << 30) - 3) / 2), ElementsAre(-2, -1, -1, 0, 0));
}

TEST_F(Algebra, ALongExpressionTakesSeveralNodes) {
  Expr sum = x;
  for (int term = 1; term <= 40; ++term) sum = (sum * 2 - sum) + holding({}, {static_cast<float>(term)});
  EXPECT_THAT(values_of(slice(sum, "seq", 0, 1)), ElementsAre(821, 819));
}

TEST_F(Algebra, UniformDrawsAreEven) {
  const Value draws = uniform(key, 3, {{"row", 100}, {"column", 101}});
  EXPECT_NEAR(values_of(mean_to(draws, {}))[0], 0.5, 0.01);
  EXPECT_NEAR(values_of(mean_to(less(draws, 0.1), {}))[0], 0.1, 0.01);
  EXPECT_EQ(values_of(sum_to(less(draws, 0) + less_equal(1, draws), {}))[0], 0);
}

TEST_F(Algebra, EachBlockOfBytesHasItsOwnScale) {
  const Dim column{"column", 2 * kStorageBlock + 3};
  const CompactState stored = compact_state(graph, {"kept", StateKind::optimizer}, {column}, StorageType::int8_blocks);
  const Expr place = iota(graph, column);
  const Value exact =
      where(less(place, kStorageBlock), place - 40, where(less(place, 2 * kStorageBlock), 0, place * 1e-4));
  const Value loaded = load(stored);
  store(stored, exact);
  tensors["kept"].resize(column.size);
  tensors["kept/scales"].resize(3);
  const std::vector<float> expected = values_of(exact);
  tensors = interpret(remove_dead_nodes(graph), tensors);
  const std::vector<float> found = values_of(loaded);
  for (int64_t at = 0; at < column.size; ++at) {
    EXPECT_NEAR(found[at], expected[at], (std::array{40.0, 0.0, 0.013}[at / kStorageBlock] / 254 * 1.001)) << at;
  }
}

TEST_F(Algebra, ActivationsNormsAndDropoutEqualTheirPrimitives) {
  using enum Nonlinearity;
  const Value y = drawn({batch, seq, head});
  for (const Nonlinearity function : {gelu, gelu_tanh, silu, relu, tanh}) {
    expect_equal_to_primitives(activate(function, y));
    expect_equal_to_primitives(activate(function, y, drawn(y.shape())));
  }
  expect_equal_to_primitives(normalize({true, 0.1F}, y, drawn({head}), drawn({head})));
  expect_equal_to_primitives(normalize({false, 0.1F}, y, drawn({head})));
  expect_equal_to_primitives(drop({0.3F, 5}, y, key));
  expect_equal_to_primitives(cross_entropy(x, whole({batch}, {3, -100})));
}

TEST_F(Algebra, RotaryEqualsItsPrimitives) {
  const Value positions = whole({batch, seq}, {0, 1, 2, 3, 0, 2, 1, 0, 1, 3});
  for (const Rotary op : {Rotary{}, Rotary{.inverse = true}, Rotary{.interleaved = true}}) {
    for (const int pairs : {2, 3}) {
      expect_equal_to_primitives(
          rotate(op, drawn({batch, seq, kv, head}), positions, drawn({{"position", 4}, {"part", 2}, {"pair", pairs}})));
    }
  }
}

TEST_F(Algebra, AttentionEqualsItsPrimitives) {
  const AttentionInputs plain{drawn({batch, seq, kv, group, head}), drawn({batch, seq, kv, head}),
                              drawn({batch, seq, kv, head})};
  AttentionInputs full = plain;
  full.query_segments = full.key_segments = whole({batch, seq}, {1, 1, 2, 2, 2, 1, 1, 1, 0, 0});
  full.bias = drawn({kv, group, {"query", 5}, {"key", 5}});
  full.dropout_key = key;
  for (const AttentionMask mask : {AttentionMask{}, {true}, {true, 2}, {false, 2}, {true, 0, 1}}) {
    expect_equal_to_primitives(attend({.scale = 0.3F, .mask = mask}, plain));
    expect_equal_to_primitives(attend({.scale = 0.3F, .mask = mask, .dropout = 0.2F, .site = 4}, full));
  }
}

TEST_F(Algebra, TheCacheEqualsItsPrimitives) {
  const Dim slot{"slot", 4}, query{"query", 2}, place{"place", 3};
  const Value keys = write_cache(drawn({batch, slot, kv, head}), drawn({batch, query, kv, head}), whole({}, {1}));
  const Value seen = whole({batch, query, place}, {0, 1, -1, 3, 1, 2, -1, 2, 2, 2, -1, 0});
  const Value q = drawn({batch, query, kv, group, head});
  const Value values = drawn(keys.shape());
  expect_equal_to_primitives(attend_to_cache({0.3F}, q, keys, values, seen), false);
  expect_equal_to_primitives(attend_to_cache({0.3F, 2}, q, keys, values, seen, drawn({{"distance", 3}, kv, group})),
                             false);
}

TEST_F(Algebra, UpdatesEqualTheirPrimitives) {
  graph.site.phase = Phase::update;
  for (const float factor : {0.5F, NAN}) {
    const Inputs common{holding({}, {0.25}), whole({}, {3}), holding({}, {factor}), drawn({seq})};
    Inputs adamw = common;
    adamw.insert(adamw.end(), {drawn({seq}), drawn({seq}), holding({seq}, {1, 2, 0, 4, 0.5})});
    graph.add_node(Update{Update::Rule::adamw, 0.9, 0.95, 0.01F, 0.1F}, adamw, {});
    Inputs sgd = common;
    sgd.push_back(drawn({seq}));
    graph.add_node(Update{.rule = Update::Rule::sgd, .weight_decay = 0.1F}, sgd, {});
  }
  expect_equal_to_primitives(sum_squares(x), false);
}

// An op in its first form: a struct that says what it is.
struct Cube {
  static constexpr std::string_view kName = "cube";
  std::vector<Value> decompose(const Inputs& inputs) const { return {inputs[0] * inputs[0] * inputs[0]}; }
};

TEST_F(Algebra, AnOpWithNoKernelRunsAndHasAGradientThroughItsPrimitives) {
  const Value w = holding({batch}, {2, -1});
  graph.results = {{"loss", sum_to(activate(Nonlinearity::relu, graph.add(Cube{}, {w}, w.type())), {}).id}};
  graph = decompose(graph, std::not_fn(has_kernel));
  EXPECT_EQ(std::ranges::count_if(graph.nodes, [](const Node& node) { return node.op.is_fused(); }), 1);
  EXPECT_THAT(values_of(differentiate(graph.value(graph.results[0].value), {w})[0]), ElementsAre(12, 0));
}

}  // namespace
}  // namespace redco
