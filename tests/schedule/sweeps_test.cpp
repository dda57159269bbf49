// A loop runs again where a node needs the loop's own total, and only then.
#include <gmock/gmock.h>

#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/optim/optimizer.h"
#include "tests/schedule/fixture.h"

namespace redco {
namespace {

const Dim kFeature{"hidden", 64};

// One product in the loss's block, and a loss of what `couple` makes of it.
Graph coupled_step(int64_t rows, const std::function<Value(Value)>& couple) {
  Graph graph;
  graph.begin_block("input", Block::Kind::input);
  const Value x = input(graph, "x", {DType::f32, {{kBatchDim, rows}, {kSequenceDim, 16}, {"in", 8}}});
  graph.begin_block("loss", Block::Kind::loss);
  const Value y = couple(contract(x, state(graph, {"w"}, {kFeature, {"in", 8}})));
  minimize(sum_to(y * y, {}), {.optim = OptimizerKind::sgd});
  return remove_dead_nodes(graph);
}

Value centered(Value y) { return y - mean_to(y, {kFeature}); }
Value summed_over_tokens(Value y) { return sum_to(y, {y.shape()[0]}); }

CompiledStep compile_in_pieces(const Graph& step, int micro_batches, int chunks) {
  Strategy strategy;
  strategy.mesh.axes[kMicroBatchAxis].size = micro_batches;
  strategy.mesh.axes[kChunkAxis].size = chunks;
  return compile_step(step, strategy);
}

int products_in(const CompiledStep& step) {
  return static_cast<int>(std::ranges::count_if(
      step.sharded.order, [&](NodeId id) { return step.sharded.graph.nodes[id].op.has_flops(); }));
}

TEST(Sweeps, OneMicroBatchRecomputesNothing) {
  const CompiledStep step = compile_in_pieces(coupled_step(8, centered), 1, 1);
  EXPECT_EQ(step.agenda.sweeps, 1);
  EXPECT_EQ(products_in(step), 2);
}

TEST(Sweeps, AMeanOverTheBatchTakesOneMoreForItselfAndOneForItsGradient) {
  const CompiledStep step = compile_in_pieces(coupled_step(8, centered), 4, 1);
  EXPECT_EQ(step.agenda.sweeps, 3);
  EXPECT_EQ(products_in(step), 3 + 1);
}

TEST(Sweeps, AFunctionOfARowsSumRunsOnlyTheChunksAgain) {
  const CompiledStep step =
      compile_in_pieces(coupled_step(8, [](Value y) { return summed_over_tokens(tanh(y)); }), 4, 4);
  EXPECT_EQ(step.agenda.sweeps, 1);
  EXPECT_EQ(products_in(step), 2 + 1);
  EXPECT_THAT(to_string(step.sharded), testing::HasSubstr("loss, forward, chunk sweep 2:"));
}

TEST(Sweeps, NeitherMemoryNorTheProgramGrowsWithTheBatch) {
  const auto program_for = [](int rows) {
    return compile_program(compile_in_pieces(coupled_step(rows, centered), rows, 1), {}, 0);
  };
  Program small = program_for(10);
  Program large = program_for(1000);
  EXPECT_EQ(large.arena_bytes, small.arena_bytes);
  EXPECT_EQ(instructions_of<Launch>(large).size(), instructions_of<Launch>(small).size());
}

TEST(Fusion, MakesOneKernelOfAChainOfPointwiseOps) {
  const Graph step = coupled_step(2, [](Value y) { return Value(Value(Value(y * 2) * y) - 1); });
  EXPECT_THAT(to_string(compile_in_pieces(step, 1, 1).sharded), testing::HasSubstr("pointwise<(a * b) - 1>"));
}

}  // namespace
}  // namespace redco
