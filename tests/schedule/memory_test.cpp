// Recomputation, shared storage and the arena: what each saves, and that nothing is overwritten while it is needed.
#include <gmock/gmock.h>

#include "core/base/random.h"
#include "core/ir/autodiff.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/fused/update.h"
#include "core/ir/ops/sources.h"
#include "core/ir/print.h"
#include "core/schedule/arena.h"
#include "core/schedule/recompute.h"
#include "tests/harness/random_plan.h"
#include "tests/schedule/fixture.h"

namespace redco {
namespace {

using testing::HasSubstr;

// x + down(relu(up(x) + bias)), trained by SGD.
Graph residual_layer() {
  Graph graph;
  graph.begin_block("layer", Block::Kind::layer);
  const Value x = input(graph, "x", {DType::f32, {{"batch", 4}, {"in", 2}}});
  const Value up = state(graph, {"up"}, {{"ffn", 3}, {"in", 2}});
  const Value bias = state(graph, {"bias"}, {{"ffn", 3}});
  const Value down = state(graph, {"down"}, {{"in", 2}, {"ffn", 3}});
  const Value loss = sum_to(x + contract(activate(Nonlinearity::relu, contract(x, up) + bias), down), {});
  const std::vector<Value> gradients = differentiate(loss, {up, down});
  graph.site.phase = Phase::update;
  const Value scalar = input(graph, "scalar", {});
  const Value step = input(graph, "step", {DType::i32, {}});
  graph.add_node(Update{Update::Rule::sgd}, {scalar, step, scalar, gradients[0], up}, {});
  graph.add_node(Update{Update::Rule::sgd}, {scalar, step, scalar, gradients[1], down}, {});
  graph.results = {{"loss", loss.id}};
  return remove_dead_nodes(graph);
}

TEST(Recomputation, MakesAgainWhatItsModeDrops) {
  const auto text = [](Recompute mode) { return to_string(recompute(residual_layer(), {mode})); };
  EXPECT_THAT(text(Recompute::none), HasSubstr(R"(
  %4: fp32[batch=4 ffn=3] = contract %0 %1
  %5: fp32[batch=4 ffn=3] = add %4 %2
  %6: fp32[batch=4 ffn=3] = activation<relu> %5
  %7: fp32[batch=4 in=2] = contract %6 %3
  %8: fp32[batch=4 in=2] = add %0 %7
  %9: fp32[] = reduce<sum> %8
layer, backward:
  %10: fp32[] = fill<1>
  %11: fp32[batch=4 in=2] = copy %10
  %12: fp32[batch=4 ffn=3] = contract %11 %3
  %13: fp32[in=2 ffn=3] = contract %11 %6
  %14: fp32[batch=4 ffn=3] = activation_grad<relu> %12 %5
)"));
  EXPECT_THAT(text(Recompute::selective), HasSubstr(R"(
  %13: fp32[batch=4 ffn=3] = activation<relu> %5
  %14: fp32[in=2 ffn=3] = contract %11 %13
  %15: fp32[batch=4 ffn=3] = activation_grad<relu> %12 %5
)"));
  EXPECT_THAT(text(Recompute::full), HasSubstr(R"(
  %13: fp32[batch=4 ffn=3] = contract %0 %1
  %14: fp32[batch=4 ffn=3] = add %13 %2
  %15: fp32[batch=4 ffn=3] = activation<relu> %14
  %16: fp32[in=2 ffn=3] = contract %11 %15
  %17: fp32[batch=4 ffn=3] = activation_grad<relu> %12 %14
)"));
}

// The kernels of a program, each with its buffers lettered in the order of their first use. + marks one that is added
// to.
std::string kernels_of(Program program) {
  std::vector<BufferId> seen;
  const auto letter = [&](const Ref& ref) {
    if (std::ranges::count(seen, ref.buffer) == 0) seen.push_back(ref.buffer);
    return static_cast<char>('a' + (std::ranges::find(seen, ref.buffer) - seen.begin()));
  };
  std::string text = "\n";
  for (const Instruction* instruction : instructions_of<Launch>(program)) {
    const auto& launch = std::get<Launch>(instruction->work);
    text += launch.call->op.name();
    for (const Ref& ref : launch.inputs) text += {' ', letter(ref)};
    for (size_t index = 0; index < launch.outputs.size(); ++index) {
      text += std::string(launch.call->outputs[index].accumulate ? " -> +" : " -> ") + letter(launch.outputs[index]);
    }
    text += '\n';
  }
  return text;
}

// The bias c and the residual a have gone into their products. The activation spares d, which its gradient reads and
// then overwrites.
TEST(Storage, KernelsWriteOverSpentInputsAndAddStraightIntoSums) {
  Strategy two_micro_batches;
  two_micro_batches.mesh.axes[kMicroBatchAxis].size = 2;
  EXPECT_EQ(kernels_of(compile_program(compile_step(residual_layer(), two_micro_batches), {}, 0)), R"(
contract a b c -> d
activation d -> e
contract e f a -> g
reduce g -> h
fill -> i
copy i -> j
contract j f -> k
contract j e -> l
activation_grad k d -> d
contract d a -> m
contract n b c -> o
activation o -> p
contract p f n -> q
reduce q -> +h
copy i -> r
contract r f -> s
contract r p -> +l
activation_grad s o -> o
contract o n -> +m
update t u t m b l f
)");
}

bool overlap(Range a, Range b) { return std::max(a.begin, b.begin) < std::min(a.end(), b.end()); }

TEST(Arena, ReusesAPlaceOnceItsOwnerIsDead) {
  EXPECT_THAT(pack_arena({{10, {{0, 2}}}, {30, {{1, 2}}}, {20, {{3, 1}}}, {10, {{2, 2}}}}),
              testing::ElementsAre(30, 0, 0, 30));
}

TEST(Arena, NoTwoAllocationsThatAreAliveTogetherOverlap) {
  uint64_t key = 0;
  const auto draw = [&](int count) { return static_cast<int64_t>((key = fold(key, 1)) % count); };
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<Allocation> allocations(1 + draw(60));
    for (Allocation& allocation : allocations) {
      allocation.bytes = draw(50);
      for (int64_t lives = 1 + draw(2); lives > 0; --lives) allocation.lifetimes.push_back({draw(70), 1 + draw(20)});
    }
    const std::vector<int64_t> offsets = pack_arena(allocations);
    for (size_t a = 0; a < allocations.size(); ++a) {
      for (size_t b = 0; b < a; ++b) {
        if (!overlap({offsets[a], allocations[a].bytes}, {offsets[b], allocations[b].bytes})) continue;
        for (const Range life : allocations[a].lifetimes) {
          for (const Range other : allocations[b].lifetimes) ASSERT_FALSE(overlap(life, other)) << "trial " << trial;
        }
      }
    }
  }
}

// Plays a program, noting which buffer last wrote each word of memory. Returns whether every read finds its own.
bool reads_what_it_wrote(const Program& program) {
  constexpr int64_t kWordBytes = 4;
  std::array<std::vector<BufferId>, 2> owners{std::vector<BufferId>(program.arena_bytes / kWordBytes, -1),
                                              std::vector<BufferId>(program.host_bytes / kWordBytes, -1)};
  bool is_sound = true;
  const std::function<void(const Ref&, Access)> touch = [&](const Ref& ref, Access access) {
    const Buffer& buffer = program.buffers[ref.buffer];
    BufferId owner = ref.buffer;
    while (program.buffers[owner].replaces >= 0) owner = program.buffers[owner].replaces;
    const int64_t begin = (buffer.offset + ref.offset) / kWordBytes;
    for (int64_t word = begin; word < begin + ref.bytes / kWordBytes; ++word) {
      BufferId& last = owners.at(buffer.on_host ? 1 : 0).at(word);
      is_sound = is_sound && (access == Access::write || last == owner);
      last = owner;
    }
  };
  const auto touch_states = [&](Access access) {
    for (const StateShard& state : program.states)
      touch({state.buffer, 0, program.buffers[state.buffer].bytes}, access);
  };
  touch_states(Access::write);
  for (const Segment& segment : program.segments) {
    for (int round = 0; round < std::min(segment.repeats, 2); ++round) {
      for (const Instruction& instruction : segment.instructions) {
        for_each_operand(instruction, touch);
        // An output must not lie over an input of another buffer either.
        for_each_operand(instruction, [&](const Ref& ref, Access) { touch(ref, Access::read); });
      }
    }
  }
  touch_states(Access::read);
  return is_sound;
}

TEST(MemoryPlan, NoBufferOfARandomPlanIsOverwrittenWhileItIsAlive) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const RandomPlan plan = draw_plan(seed);
    const CompiledStep step = compile_step(step_of(plan.job), plan.strategy);
    const int rank = static_cast<int>(seed) % plan.strategy.mesh.devices();
    EXPECT_TRUE(reads_what_it_wrote(compile_program(step, {}, rank))) << plan.description;
  }
}

TEST(MemoryPlan, ThatCheckCatchesTwoBuffersInOnePlace) {
  Program program = compile_program(compile_tiny({.layers = 1}, {}), {}, 0);
  const auto& first = std::get<Launch>(instructions_of<Launch>(program)[0]->work);
  program.buffers[first.inputs[1].buffer].offset = program.buffers[first.outputs[0].buffer].offset;
  EXPECT_FALSE(reads_what_it_wrote(program));
}

// On rank 0, as a share of what one device needs.
double arena_share(const TinyJob& job, const Parallel& parallel) {
  const auto bytes = [&](const Parallel& each) {
    return static_cast<double>(compile_program(compile_tiny(job, each), {}, 0).arena_bytes);
  };
  return bytes(parallel) / bytes({.micro_batch_size = parallel.micro_batch_size});
}

TEST(MemoryPlan, EachZeroStageSplitsMoreOfTheState) {
  // Nearly all state, 16 bytes a parameter. The bounds allow for a layer or two that is whole.
  const TinyJob job{.layers = 24, .head_dim = 32, .ffn = 512, .shape = {8, 2}, .optimizer = OptimizerKind::adamw};
  EXPECT_NEAR(arena_share(job, {{.data = 4}}), 1, 0.01);
  EXPECT_LT(arena_share(job, {{.data = 4, .zero = 1}}), (12.0 / 4 + 4 + 4) / 16 + 0.05);
  EXPECT_LT(arena_share(job, {{.data = 4, .zero = 2}}), (16.0 / 4 + 4) / 16 + 0.05);
  EXPECT_LT(arena_share(job, {{.data = 4, .zero = 3}}), 1.0 / 4 + 0.05);
  EXPECT_LT(arena_share(job, {.block = {.offload = kTrainingState}}), 0.05);
}

TEST(MemoryPlan, ActivationsShrinkWithRecomputationSequenceAndContext) {
  const TinyJob job{.layers = 24, .kv_heads = 4, .group = 1, .head_dim = 8, .ffn = 64, .shape = {8, 2048}};
  EXPECT_LT(arena_share(job, {{.recompute = Recompute::selective}}), 0.8);
  EXPECT_LT(arena_share(job, {{.recompute = Recompute::full}}), 0.2);
  EXPECT_GT(arena_share(job, {{.tensor = 4}}), 0.4);  // the norms' inputs and outputs are whole
  EXPECT_LT(arena_share(job, {{.tensor = 4, .sequence = true}}), 0.3);
  EXPECT_LT(arena_share(job, {.context = 4}), 0.3);
  // The first of two stages has half the layers, for two micro-batches or for all eight.
  EXPECT_NEAR(arena_share(job, {.pipeline = 2}), 1, 0.15);
  EXPECT_NEAR(arena_share(job, {.pipeline = 2, .schedule = PipelineSchedule::gpipe}), 4, 0.5);
}

TEST(Merging, ABlocksGathersAndReductionsBecomeOneCollectiveEach) {
  const auto collectives = [](int layers) {
    Program program =
        compile_program(compile_tiny({.layers = layers, .shape = {2, 4}}, {{.data = 2, .zero = 3}}), {}, 0);
    return instructions_of<Collect>(program).size();
  };
  EXPECT_EQ(collectives(3) - collectives(2), 3);  // a gather for each pass, and a scatter
}

}  // namespace
}  // namespace redco
