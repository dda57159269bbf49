// From degrees, the user's tactics or a saved plan to a strategy.
#include <gmock/gmock.h>

#include "core/plan/plan_json.h"
#include "core/plan/user_tactics.h"
#include "tests/harness/random_plan.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Balance, MakesTheLargestRunAsSmallAsItCanBe) {
  EXPECT_THAT(balance({1, 1, 1, 1, 1, 1}, 3), ElementsAre(0, 2, 4));
  EXPECT_THAT(balance({0, 1, 1, 1, 1, 1, 3}, 2), ElementsAre(0, 5));
  EXPECT_THAT(balance({9, 1, 1, 1, 1}, 3), ElementsAre(0, 1, 3));  // and then evens out the rest
  EXPECT_THAT(balance({1, 2}, 1), ElementsAre(0));
}

TEST(Balance, LeavesPartsEmptyWhenThereAreTooFewCosts) {
  const std::vector<int> begins = balance({1, 1}, 4);
  EXPECT_THAT(begins, testing::AllOf(testing::SizeIs(4), testing::Contains(0), testing::Contains(1)));
  EXPECT_TRUE(std::ranges::is_sorted(begins));
}

TEST(Stages, TheOneWithTheHeadTakesFewerLayers) {
  const auto layers_on_last_stage = [](int vocab) {
    const Graph step = step_of({.layers = 8, .vocab = vocab});
    return 9 - empty_strategy(step, {.pipeline = 2}).first_blocks.at(1);
  };
  EXPECT_EQ(layers_on_last_stage(3), 4);
  EXPECT_EQ(layers_on_last_stage(500), 2);  // the head costs as much as four layers
}

TEST(MicroBatches, AreTheFewestThatRespectTheBound) {
  const auto turns = [](int64_t rows, int data, int64_t bound) {
    const Graph step = step_of({.layers = 1, .shape = {rows, 2}});
    return uniform_strategy(step, {.block = {data}, .micro_batch_size = bound}, Backend::cpu).mesh.micro_batches();
  };
  EXPECT_EQ(turns(8, 2, 4), 1);
  EXPECT_EQ(turns(7, 2, 2), 2);
  EXPECT_EQ(turns(7, 3, 1), 3);
  EXPECT_EQ(turns(2, 3, 5), 1);
}

TEST(LossChunks, BoundTheLogits) {
  const auto chunks = [](int tensor) {
    const Graph step = step_of({.layers = 1, .vocab = 65536, .shape = {4, 1024}});  // 1 GiB of logits
    const Strategy strategy = uniform_strategy(step, {.block = {1, tensor}, .micro_batch_size = 4}, Backend::cpu);
    return strategy.mesh.axes[kChunkAxis].size;
  };
  EXPECT_GT(chunks(1), 1);
  EXPECT_EQ(chunks(1), 2 * chunks(2));
}

TEST(Degrees, AreReadBackFromTheStrategyThatTheyMake) {
  const Graph step = step_of({});
  const Parallel parallel{
      {6, 2, 2, true, Recompute::full, 1, kTrainingState}, 2, 3, 4, PipelineSchedule::interleaved, 2, true, true};
  EXPECT_TRUE(parallel_of(step, uniform_strategy(step, parallel, Backend::cpu)) == parallel);
}

// On a mesh of d=4 by t=2, for five layers.
std::vector<std::string> tactics_of(const std::vector<std::string>& overrides) {
  std::vector<std::string> words{"model=m"};
  words.insert(words.end(), overrides.begin(), overrides.end());
  const Graph step = step_of({});
  Strategy strategy = empty_strategy(step, {{4, 2}});
  add_user_tactics(strategy, step, load_spec(std::nullopt, words));
  std::vector<std::string> texts;
  for (const Tactic& tactic : strategy.tactics) texts.push_back(describe(tactic, strategy.mesh, step));
  return texts;
}

TEST(UserTactics, TakeTheirOwnAxesUnlessTheyNameOthers) {
  EXPECT_THAT(tactics_of({"tactics=[data, tensor, sequence, {zero: {stage: 3, over: d1}}, {data: {over: [t, d0]}}]"}),
              ElementsAre("data over d", "tensor over t", "sequence over t", "zero 3 over d1", "data over t,d0"));
}

TEST(UserTactics, NameBlocksAsTheyAreDescribed) {
  EXPECT_THAT(
      tactics_of({"tactics=[{data: {blocks: input-1}}, {data: {blocks: 2}}, {data: {blocks: 3-output}}]"}),
      ElementsAre("data over d, in blocks input-1", "data over d, in block 2", "data over d, in blocks 3-output"));
}

TEST(UserTactics, TakeOutputForWhatFollowsTheDecodersLastLayer) {
  const Graph step = step_of({.family = "t5", .layers = 2});
  Strategy strategy = empty_strategy(step, {{2}});
  const std::vector<std::string> words{"model=m", "tactics=[{data: {blocks: output}}, {data: {blocks: 1}}]"};
  add_user_tactics(strategy, step, load_spec(std::nullopt, words));
  EXPECT_EQ(step.blocks[strategy.tactics[0].blocks.begin].name, "decoder.final_layer_norm");
  EXPECT_EQ(step.blocks[strategy.tactics[1].blocks.end - 1].name, "encoder.final_layer_norm");
}

TEST(UserTactics, AreFollowedByThoseThatThePinsStandFor) {
  EXPECT_THAT(tactics_of({"tactics=[data]", "parallel.zero=2", "parallel.recompute=full"}),
              ElementsAre("data over d", "zero 2 over d", "recompute full"));
}

TEST(UserTactics, AnAxisOrBlockThatDoesNotExistIsRefused) {
  const auto refusal = [](const std::vector<std::string>& words) { return error_of([&] { tactics_of(words); }); };
  EXPECT_THAT(refusal({"tactics=[{data: {over: d2}}]"}),
              HasSubstr("command line: the mesh has no axis 'd2'. It has d=4"));
  for (const std::string blocks : {"5", "3-1", "first", "1-", "-1", "0-1-2"}) {
    EXPECT_THAT(refusal({"tactics=[{data: {blocks: '" + blocks + "'}}]"}), HasSubstr("input, 0 to 4, and output"));
  }
  EXPECT_THAT(refusal({"tactics=[{zero: {stage: 1}}]", "parallel.zero=2"}), HasSubstr("remove one of them"));
  EXPECT_THAT(refusal({"tactics=[{recompute: {mode: full, blocks: output}}]"}), HasSubstr("only layers"));
  EXPECT_THAT(refusal({"tactics=[{data: {over: t}}, auto]"}), HasSubstr("pin it with parallel.tensor"));
}

TEST(SavedPlans, GiveBackTheStrategyThatWasSaved) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    auto [job, strategy, description] = draw_plan(seed, /*most_ranks=*/6);
    const Graph step = step_of(job);
    const Backend backend = strategy.offloaded().any() ? Backend::cuda : Backend::cpu;
    set_time_axes(strategy, step, backend);
    const Plan plan = price(step, strategy, cpu_cluster(strategy.mesh.devices(), 1, int64_t{1} << 30));
    const Strategy read = read_strategy(to_json(plan, DType::f32, {1}), "plan.json", step, backend);
    EXPECT_EQ(to_string(compile_program(compile_step(step, read), {}, 0)), to_string(compile_program(plan.step, {}, 0)))
        << description;
  }
}

}  // namespace
}  // namespace redco
