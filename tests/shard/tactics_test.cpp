// What each tactic makes of a small program, once it has been propagated and lowered.
#include "core/shard/tactics.h"

#include <gmock/gmock.h>

#include "core/ir/autodiff.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/sources.h"
#include "core/shard/lower.h"
#include "tests/harness/tiny_job.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::HasSubstr;
using Kind = TacticKind;

constexpr Axis kD = kFirstDeviceAxis;
constexpr Axis kT = kD + 1;
const Dim kHidden{"hidden", 6};
const Shape kTokens{{"batch", 4}, {"seq", 8}};

// A norm and a feed-forward layer in each of `blocks` blocks, with no backward pass.
Graph feed_forward(int blocks = 1) {
  Graph graph;
  Value x;
  for (int block = 0; block < blocks; ++block) {
    const std::string name = std::to_string(block);
    graph.begin_block(name, Block::Kind::layer);
    if (!x) x = input(graph, "x", {DType::f32, concat(kTokens, {kHidden})});
    x = normalize({}, x, state(graph, {name + ".scale"}, {kHidden}));
    x = contract(x, state(graph, {name + ".up"}, {{"ffn", 12}, kHidden}));
    x = contract(x, state(graph, {name + ".down"}, {kHidden, {"ffn", 12}}));
  }
  graph.results = {{"loss", sum_to(contract(x, input(graph, "y", {DType::f32, {kHidden}})), {}).id}};
  return graph;
}

Strategy strategy_of(const std::vector<Tactic>& tactics) {
  Strategy strategy{.tactics = tactics};
  strategy.mesh.add("d", 2);
  strategy.mesh.add("t", 2);
  return strategy;
}

std::string lowered(const Graph& graph, const Strategy& strategy) {
  return "\n" + to_string(lower(graph, strategy, apply_tactics(graph, strategy)));
}

std::string lowered(const std::vector<Tactic>& tactics, const Graph& graph = feed_forward()) {
  return lowered(graph, strategy_of(tactics));
}

Tactic split(const std::string& values, const std::string& dim, Axis axis) {
  return {.kind = Kind::split, .axes = {axis}, .values = values, .dim = dim, .where = "job.yaml:5: "};
}

Tactic whole(const std::string& values, Axis axis) { return {.kind = Kind::whole, .axes = {axis}, .values = values}; }

TEST(Tactics, TensorSplitsAHeadWhoseTiedTableAnEarlierTacticHasSplit) {
  for (const DType precision : {DType::f32, DType::bf16}) {
    const Graph step = step_of({.layers = 1, .precision = precision});
    EXPECT_EQ(lowered({{Kind::tensor, {kT}, {0, 1}}, {Kind::tensor, {kT}, {.begin = 1}}}, step),
              lowered({{Kind::tensor, {kT}}}, step));
  }
}

TEST(Tactics, DataSplitsTheRowsAndReducesOnlyTheLoss) {
  EXPECT_EQ(lowered({{Kind::data, {kD}}}), R"(
0, forward:
  %0: fp32[hidden] = state<0.scale>
  %1: fp32[batch/m,d seq hidden] = input<x>
  %2: fp32[batch/m,d seq hidden] = norm<rms> %1 %0
  %3: fp32[ffn hidden] = state<0.up>
  %4: fp32[batch/m,d seq ffn] = contract %2 %3
  %5: fp32[hidden ffn] = state<0.down>
  %6: fp32[batch/m,d seq hidden] = contract %4 %5
  %7: fp32[hidden] = input<y>
  %8: fp32[batch/m,d seq] = contract %6 %7
  %9: fp32[+m,d] = reduce<sum> %8
  %10: fp32[+d] = reshard<accumulate> %9
  %11: fp32[] = reshard<all_reduce> %10
loss = %11
)");
}

TEST(Tactics, TensorSplitsWhatOneWeightOpensAndAnotherCloses) {
  EXPECT_THAT(lowered({{Kind::tensor, {kT}}}, feed_forward(2)), HasSubstr(R"(
  %2: fp32[batch/m seq hidden] = norm<rms> %1 %0
  %3: fp32[ffn/t hidden] = state<0.up>
  %4: fp32[batch/m seq ffn/t] = contract %2 %3
  %5: fp32[hidden ffn/t] = state<0.down>
  %6: fp32[batch/m seq hidden +t] = contract %4 %5
  %8: fp32[batch/m seq hidden] = reshard<all_reduce> %6
1, forward:
)"));
}

TEST(Tactics, SequenceTurnsThatReductionIntoAScatterAndAGather) {
  EXPECT_THAT(lowered({{Kind::tensor, {kT}}, {Kind::sequence, {kT}}}, feed_forward(2)), HasSubstr(R"(
  %7: fp32[batch/m seq hidden +t] = contract %5 %6
  %9: fp32[batch/m seq/t hidden] = reshard<reduce_scatter> %7
1, forward:
  %8: fp32[hidden] = state<1.scale>
  %10: fp32[batch/m seq/t hidden] = norm<rms> %9 %8
  %11: fp32[ffn/t hidden] = state<1.up>
  %12: fp32[batch/m seq hidden] = reshard<all_gather> %10
  %13: fp32[batch/m seq ffn/t] = contract %12 %11
)"));
}

std::string attention_under_context(int64_t kv_heads) {
  Graph graph;
  graph.begin_block("0", Block::Kind::layer);
  const Value x = input(graph, "x", {DType::f32, concat(kTokens, {kHidden})});
  const Value q = contract(x, state(graph, {"q"}, {{"kv", kv_heads}, {"group", 1}, {"head_dim", 3}, kHidden}));
  const Value kv =
      rename(contract(x, state(graph, {"kv"}, {{"kv", kv_heads}, {"head_dim", 3}, kHidden})), "seq", "key");
  sum_to(attend({.mask = {.causal = true}}, {q, kv, kv}), {});
  return lowered({{Kind::context, {kT}}}, graph);
}

TEST(Tactics, ContextTradesTheSequenceForHeadsAroundAttention) {
  EXPECT_THAT(attention_under_context(2), HasSubstr(R"(
  %5: fp32[batch/m seq kv/t head_dim] = reshard<exchange> %4
  %6: fp32[batch/m key kv/t head_dim] = rename %5
  %7: fp32[batch/m seq kv/t group head_dim] = reshard<exchange> %2
  %8: fp32[batch/m seq kv/t group head_dim], %9: fp32[batch/m kv/t group seq] = attention<causal> %7 %6 %6
  %10: fp32[batch/m seq/t kv group head_dim] = reshard<exchange> %8
)"));
}

TEST(Tactics, ContextSplitsTheQueriesByTheirWorkWhereHeadsDoNotDivide) {
  EXPECT_THAT(attention_under_context(3), HasSubstr(R"(
  %6: fp32[batch/m seq//t kv group head_dim] = reshard<exchange> %2
  %7: fp32[batch/m key kv head_dim] = reshard<all_gather> %5
  %8: fp32[batch/m seq//t kv group head_dim], %9: fp32[batch/m kv group seq//t] = attention<causal> %6 %7 %7
  %10: fp32[batch/m seq/t kv group head_dim] = reshard<exchange> %8
)"));
}

TEST(Ramp, IsCutIntoPiecesOfEqualWork) {
  const auto ends = [](int64_t ramp) {
    std::vector<int64_t> found;
    for (int piece = 0; piece < 4; ++piece) found.push_back(piece_of_ramp({0, 4096}, 4, piece, ramp).end());
    return found;
  };
  EXPECT_THAT(ends(4096), testing::ElementsAre(2048, 2896, 3544, 4096));
  EXPECT_THAT(ends(256), testing::ElementsAre(1120, 2112, 3104, 4096));
}

// One product, and the update of its weight.
std::string lowered_with_zero(int stage) {
  Graph graph;
  graph.begin_block("0", Block::Kind::layer);
  const Value x = input(graph, "x", {DType::f32, concat(kTokens, {kHidden})});
  const Value w = state(graph, {"w"}, {{"ffn", 12}, kHidden});
  const Value gradient = differentiate(sum_to(contract(x, w), {}), {w})[0];
  graph.site.phase = Phase::update;
  const Value scalar = input(graph, "scalar", {});
  graph.add_node(Update{Update::Rule::sgd}, {scalar, scalar, scalar, gradient, w}, {});
  return lowered({{Kind::data, {kD}}, {Kind::zero, {kD}, {}, stage}}, graph);
}

TEST(Tactics, ZeroUpdatesAPieceOfEachWeightAndItsStageSaysWhatIsKeptWhole) {
  EXPECT_EQ(lowered_with_zero(1), R"(
0, forward:
  %0: fp32[ffn/d hidden] = state<w>
  %1: fp32[batch/m,d seq hidden] = input<x>
  %2: fp32[ffn hidden] = reshard<all_gather> %0
  %3: fp32[batch/m,d seq ffn] = contract %1 %2
  %4: fp32[+m,d] = reduce<sum> %3
0, backward:
  %5: fp32[] = fill<1>
  %6: fp32[batch/m,d seq ffn] = copy %5
  %7: fp32[batch/m,d seq hidden] = contract %6 %2
  %8: fp32[ffn hidden +m,d] = contract %6 %1
  %10: fp32[ffn hidden +d] = reshard<accumulate> %8
  %11: fp32[ffn/d hidden] = reshard<reduce_scatter> %10
0, update:
  %9: fp32[] = input<scalar>
  update<sgd decay=0> %9 %9 %9 %11 %0
)");
  EXPECT_THAT(lowered_with_zero(2), HasSubstr(R"(
  %10: fp32[ffn/d hidden +m] = reshard<reduce_scatter> %8
  %11: fp32[ffn/d hidden] = reshard<accumulate> %10
)"));
  EXPECT_THAT(lowered_with_zero(3), HasSubstr(R"(
  %7: fp32[ffn hidden] = reshard<all_gather> %0
  %8: fp32[batch/m,d seq hidden] = contract %6 %7
)"));
}

TEST(Tactics, OneManualSplitSpreadsToTheWeightThatClosesIt) {
  EXPECT_EQ(lowered({split("*.up", "ffn", kT)}), lowered({{Kind::tensor, {kT}}}));
  EXPECT_EQ(lowered({split("x", "batch", kD)}), lowered({{Kind::data, {kD}}}));
}

TEST(Tactics, AWeightThatIsKeptWholeIsSlicedWhereItIsUsed) {
  EXPECT_THAT(lowered({whole("0.down", kT), {Kind::tensor, {kT}}}), HasSubstr(R"(
  %5: fp32[hidden ffn] = state<0.down>
  %6: fp32[hidden ffn/t] = reshard<slice> %5
)"));
}

TEST(Tactics, TheEarlierOfTwoWinsAnAxis) {
  EXPECT_THAT(lowered({{Kind::data, {kD}}, {Kind::tensor, {kD}}}), HasSubstr("[batch/m,d seq ffn] = contract"));
  EXPECT_THAT(lowered({{Kind::tensor, {kD}}, {Kind::data, {kD}}}), HasSubstr("[batch/m seq ffn/d] = contract"));
}

TEST(Tactics, TwoBlocksMayGiveOneAxisDifferentRoles) {
  EXPECT_THAT(lowered({{Kind::tensor, {kT}, {0, 1}}, {Kind::data, {kT}, {1, 2}}}, feed_forward(2)), HasSubstr(R"(
  %6: fp32[batch/m seq hidden +t] = contract %4 %5
  %8: fp32[batch/m,t seq hidden] = reshard<reduce_scatter> %6
1, forward:
  %7: fp32[hidden] = state<1.scale>
  %9: fp32[batch/m,t seq hidden] = norm<rms> %8 %7
  %10: fp32[ffn hidden] = state<1.up>
)"));
}

TEST(Tactics, WhatCrossesAPipelinesCutIsSent) {
  const Strategy strategy{.mesh = {.stages = 2}, .first_blocks = {0, 1}};
  const std::string text = lowered(feed_forward(2), strategy);
  EXPECT_THAT(text, HasSubstr("\n  %8: fp32[batch/m seq hidden] = reshard<send> %6\n1, forward, stage 1:\n"));
  EXPECT_THAT(text, testing::EndsWith("stage 0:\n  %18: fp32[] = reshard<send> %17\nloss = %18\n"));
}

TEST(Tactics, APartialSumPassesThroughLinearOpsAndIsReducedWhenItIsSmallest) {
  EXPECT_THAT(lowered({{Kind::tensor, {kT}}}), HasSubstr(R"(
  %6: fp32[batch/m seq hidden +t] = contract %4 %5
  %7: fp32[hidden] = input<y>
  %8: fp32[batch/m seq +t] = contract %6 %7
  %9: fp32[+m,t] = reduce<sum> %8
)"));
}

TEST(Tactics, TensorSplitsTheGroupsWhenThereAreTooFewKvHeads) {
  const Graph step = step_of({.layers = 1, .kv_heads = 2, .group = 4});
  const std::string text = lowered({{Kind::tensor, {kD, kT}}}, step);
  EXPECT_THAT(text, HasSubstr("[kv/d group/t head_dim hidden] = state<model.layers.0.self_attn.q_proj.weight>"));
  EXPECT_THAT(text, HasSubstr("[kv/d head_dim hidden] = state<model.layers.0.self_attn.k_proj.weight>"));
  EXPECT_THAT(text, HasSubstr("[vocab/d,t hidden] = state<model.embed_tokens.weight>"));
}

TEST(Tactics, TheLossRunsInChunksSoThatTheWholeLogitsNeverExist) {
  Strategy strategy = strategy_of({});
  strategy.mesh.axes[kChunkAxis].size = 3;
  const std::string text = lowered(step_of({.layers = 1}), strategy);
  EXPECT_THAT(text, HasSubstr("[batch/m seq/c vocab]"));
  EXPECT_THAT(text, testing::Not(HasSubstr("seq vocab")));
}

TEST(Tactics, OneThatCannotBeAppliedSaysWhy) {
  const auto refusal = [](const std::vector<Tactic>& tactics) { return error_of([&] { lowered(tactics); }); };
  EXPECT_EQ(refusal({split("0.dawn", "ffn", kT)}),
            "job.yaml:5: '0.dawn' matches no parameter or input; did you mean '0.down'?");
  EXPECT_THAT(refusal({split("*.up", "vocab", kT)}),
              HasSubstr("0.up has no dimension 'vocab' to split. It is [ffn=12"));
  EXPECT_THAT(refusal({split("x", "hidden", kT)}), HasSubstr("the ops that read it need that dimension whole"));
  EXPECT_THAT(refusal({{Kind::tensor, {kT}}, split("0.up", "hidden", kT)}), HasSubstr("an earlier tactic has used"));
  EXPECT_THAT(refusal({{Kind::tensor, {kT}}, whole("0.up", kT)}), HasSubstr("has split its 'ffn' over t"));
}

}  // namespace
}  // namespace redco
