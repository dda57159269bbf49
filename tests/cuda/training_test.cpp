// Whole training runs through the real CUDA device and NCCL communicator, over the doubles.
#include <gmock/gmock.h>

#include "backends/cuda/cuda_device.h"
#include "backends/nccl/communicator.h"
#include "backends/threads/threads.h"
#include "core/device/workspace.h"
#include "core/plan/footprint.h"
#include "tests/cuda/anywhere/rig.h"
#include "tests/cuda/doubles/fake_gpus.h"
#include "tests/harness/graph_checks.h"
#include "tests/harness/random_plan.h"

namespace redco {
namespace {

void start_gpu_ranks(int ranks, const std::function<void(const Rank&)>& body) {
  run_on_threads(ranks, [&](World& world, Communicator&) {
    const auto device = make_cuda_device(world.host_rank(), world.host_size(), /*deterministic=*/false);
    body({world, *device, *make_nccl_communicator(world, *device, ending_tests())});
  });
}

Outcome train_on_doubles(const TinyJob& job, const Strategy& strategy, uint64_t order,
                         const std::function<void(Program&)>& tamper = {}) {
  const FakeGpus gpus({.count = strategy.mesh.devices(), .seed = order});
  Outcome outcome = train_tiny(job, strategy, start_gpu_ranks, tamper);
  EXPECT_THAT(gpus.faults(), testing::IsEmpty());
  // A program is captured on its second run, and a shrinking job has one for each step.
  if (job.steps > 1 && !job.shrinks) {
    EXPECT_GT(gpus.counts().graph_launches, 0);
  }
  return outcome;
}

Strategy strategy_of(const TinyJob& job, const Parallel& parallel) {
  return uniform_strategy(step_of(job), parallel, Backend::cuda);
}

constexpr Offload kEverything{.weights = true, .state = true, .gradients = true, .activations = true};
const TinyJob kSmall{.layers = 2, .kv_heads = 2, .group = 1, .head_dim = 8, .vocab = 23, .shape = {5, 6}};

TEST(TrainingOnDoubles, MatchesTheCpuOnOneTwoAndFourRanks) {
  const std::vector<Parallel> plans{
      {.micro_batch_size = 5},
      {.block = {.data = 2}, .micro_batch_size = 2},
      {.block = {.tensor = 2}, .micro_batch_size = 5, .overlap = true},
      {.block = {.data = 2, .tensor = 2, .zero = 3, .sequence = true}, .micro_batch_size = 3, .overlap = true},
      {.block = {.data = 2, .zero = 1}, .pipeline = 2, .micro_batch_size = 2},
  };
  uint64_t order = 0;
  for (const char* family : {"gpt2", "llama"}) {
    TinyJob job = kSmall;
    job.family = family;
    job.dropout = 0.1;
    const Outcome expected = train_on_one_device(job);
    for (const Parallel& parallel : plans) {
      ++order;
      EXPECT_EQ(difference(train_on_doubles(job, strategy_of(job, parallel), order), expected, 1e-4), "")
          << family << ", order " << order;
    }
  }
}

// Each side rounds to 8 bits after every op, and they round at different points inside attention and collectives.
TEST(TrainingOnDoubles, MatchesTheCpuInBf16WithFusedAttention) {
  TinyJob job = kSmall;
  job.precision = DType::bf16;
  for (const int data : {1, 2}) {
    // Only our own kernels take dropout, whose masks must be the CPU's.
    const bool suits_cudnn = data == 1;
    job.shape.packed = job.shrinks = true;
    job.dropout = suits_cudnn ? 0 : 0.2;
    const FakeGpus gpus({.count = data, .seed = 3});
    const Strategy strategy =
        strategy_of(job, {.block = {.data = data, .zero = 1}, .micro_batch_size = 5, .overlap = true});
    EXPECT_EQ(difference(train_tiny(job, strategy, start_gpu_ranks), train_on_one_device(job), 0x1p-6), "");
    EXPECT_EQ(gpus.counts().fused_attentions > 0, suits_cudnn);
    EXPECT_EQ(gpus.counts().flash_attentions > 0, !suits_cudnn);
  }
}

TEST(TrainingOnDoubles, EveryFamilyTrainsEvaluatesAndPredicts) {
  const std::vector<Parallel> plans{{.block = {.tensor = 2}, .micro_batch_size = 3},
                                    {.block = {.data = 2, .zero = 3}, .micro_batch_size = 2, .overlap = true},
                                    {.pipeline = 2, .micro_batch_size = 3}};
  uint64_t order = 0;
  const auto expect_same = [&](const TinyJob& job) {
    const Strategy strategy = strategy_of(job, plans[++order % plans.size()]);
    EXPECT_EQ(difference(train_on_doubles(job, strategy, order), train_on_one_device(job), 1e-4), "") << job.family;
  };
  TinyJob job{.layers = 1, .kv_heads = 2, .group = 1, .vocab = 23, .shape = {3, 5}, .steps = 1, .beams = 2};
  for (const char* family : kFamilies) {
    job.family = family;
    expect_same(job);
  }
  job.family = "bert";
  job.task = TaskKind::masked_lm;
  expect_same(job);
}

TEST(TrainingOnDoubles, AdaptersTrainOverWeightsHeldInBf16) {
  TinyJob job = kSmall;
  job.precision = DType::bf16;
  job.lora_rank = 2;
  job.beams = 1;
  const Strategy strategy =
      strategy_of(job, {.block = {.data = 2, .zero = 3, .offload = kEverything}, .micro_batch_size = 5});
  EXPECT_EQ(difference(train_on_doubles(job, strategy, 1), train_on_one_device(job), 0x1p-6), "");
}

TEST(TrainingOnDoubles, OffloadEqualsOneDevice) {
  TinyJob job = kSmall;
  job.optimizer = OptimizerKind::adamw;
  job.learning_rate = 0.01;
  const Outcome expected = train_on_one_device(job);
  for (const bool overlap : {false, true}) {
    const Parallel parallel{.block = {.data = 2, .zero = 3, .recompute = Recompute::full, .offload = kEverything},
                            .micro_batch_size = 2,
                            .overlap = overlap};
    EXPECT_EQ(difference(train_on_doubles(job, strategy_of(job, parallel), overlap ? 1 : 2), expected, 1e-4), "");
  }
}

TEST(TrainingOnDoubles, FrozenWeightsAndActivationsComeFromTheHostInAnyOrderOfTheStreams) {
  TinyJob job = kSmall;
  job.layers = 3;
  job.lora_rank = 2;
  job.beams = 1;
  uint64_t order = 0;
  for (const bool is_quantized : {false, true}) {
    job.is_quantized = is_quantized;
    const Outcome expected = train_on_one_device(job);
    for (const int stages : {1, 2}) {
      const BlockParallel block{.recompute = Recompute::chunked, .offload = {.weights = true, .activations = true}};
      Strategy strategy = strategy_of(job, {.block = block, .pipeline = stages, .overlap = true});
      strategy.mesh.axes[kChunkAxis].size = 2;
      EXPECT_EQ(difference(train_on_doubles(job, strategy, ++order), expected, 1e-4), "") << "order " << order;
    }
  }
}

// Had the blocks or the draws followed the plan, the weights would be off by a tenth of their change or more.
TEST(TrainingOnDoubles, ByteMomentsEqualOneDevice) {
  const TinyJob job{.layers = 1,
                    .kv_heads = 3,
                    .group = 1,
                    .head_dim = 22,
                    .ffn = 65,
                    .vocab = 23,
                    .shape = {2, 4},
                    .steps = 3,
                    .optimizer = OptimizerKind::adamw_8bit,
                    .learning_rate = 0.01};
  const Strategy strategy =
      strategy_of(job, {.block = {.data = 2, .tensor = 2, .zero = 3, .offload = {.state = true}}, .overlap = true});
  EXPECT_EQ(difference(train_on_doubles(job, strategy, 1), train_on_one_device(job), 1e-4), "");
}

TEST(TrainingOnDoubles, WeightsInBf16AloneFollowTheCpu) {
  TinyJob job = kSmall;
  job.precision = DType::bf16;
  job.has_bf16_weights = true;
  job.optimizer = OptimizerKind::adamw;
  job.learning_rate = 0.01;
  const Strategy strategy =
      strategy_of(job, {.block = {.data = 2, .zero = 1, .offload = kEverything}, .overlap = true});
  EXPECT_EQ(difference(train_on_doubles(job, strategy, 1), train_on_one_device(job), 0x1p-6), "");
}

TEST(TrainingOnDoubles, RandomPlansEqualOneDevice) {
  int tried = 0;
  for (uint64_t seed = 0; tried < 10; ++seed) {
    const RandomPlan plan = draw_plan(seed, /*most_ranks=*/4);
    // Every GPU thread is a fiber here, so the large jobs are left to the CPU's test.
    if (plan.strategy.mesh.micro_batches() * plan.strategy.mesh.lanes() * plan.job.layers > 8) continue;
    ++tried;
    EXPECT_EQ(difference(train_on_doubles(plan.job, plan.strategy, seed), train_on_one_device(plan.job), 1e-4), "")
        << plan.description;
  }
}

TEST(TrainingOnDoubles, RandomGraphsEqualTheInterpreter) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const auto start = [&](int ranks, const std::function<void(const Rank&)>& body) {
      const FakeGpus gpus({.count = ranks, .seed = seed});
      start_gpu_ranks(ranks, body);
      EXPECT_THAT(gpus.faults(), testing::IsEmpty());
    };
    EXPECT_EQ(check_random_graph(seed, /*most_ranks=*/3, start, /*most_rows=*/3), "");
  }
}

TEST(TrainingOnDoubles, AMissingWaitSpoilsTheResult) {
  const Strategy strategy = strategy_of(kSmall, {.block = {.tensor = 2}, .micro_batch_size = 5});
  // The wait that keeps the computation from reading a sum before its all-reduce has ended.
  const auto remove_one_wait = [](Program& program) {
    std::vector<Instruction>& instructions = program.segments[0].instructions;
    const auto is_collective = [](const Instruction& each) { return std::holds_alternative<Collect>(each.work); };
    const auto is_wait = [](const Instruction& each) { return std::holds_alternative<Wait>(each.work); };
    instructions.erase(std::find_if(std::ranges::find_if(instructions, is_collective), instructions.end(), is_wait));
  };
  const Outcome expected = train_on_one_device(kSmall);
  int spoilt = 0;
  for (uint64_t order = 0; order < 3; ++order) {
    spoilt += difference(train_on_doubles(kSmall, strategy, order, remove_one_wait), expected, 1e-4).empty() ? 0 : 1;
  }
  EXPECT_GT(spoilt, 0);
}

TEST(TrainingOnDoubles, KeepsAnOddVocabularyOnTheFastKernels) {
  TinyJob job{.layers = 1, .group = 1, .head_dim = 8, .ffn = 32, .vocab = 1061, .shape = {2, 4}, .steps = 1};
  job.precision = DType::bf16;
  for (const char* family : {"gpt2", "bert"}) {
    job.family = family;
    job.task = job.family == "bert" ? TaskKind::masked_lm : TaskKind::causal_lm;
    for (const int tensor : {1, 2}) {
      const FakeGpus gpus({.count = tensor});
      const Strategy strategy = strategy_of(job, {.block = {.tensor = tensor}, .micro_batch_size = 2});
      EXPECT_EQ(difference(train_tiny(job, strategy, start_gpu_ranks), train_on_one_device(job), 0x1p-6), "");
      EXPECT_LT(gpus.counts().widest_unaligned_product, 8) << family << " on " << tensor;
    }
  }
}

TEST(TrainingOnDoubles, NcclTakesAllItsMemoryBeforeTheArenaAndWithinThePlan) {
  TinyJob job = kSmall;
  job.kv_heads = 4;
  job.beams = 1;
  for (const Parallel& parallel : {Parallel{.context = 4, .micro_batch_size = 5},
                                   Parallel{.block = {.tensor = 2}, .pipeline = 2, .micro_batch_size = 3}}) {
    const FakeGpus gpus({.count = 4});
    train_tiny(job, strategy_of(job, parallel), [](int ranks, const std::function<void(const Rank&)>& body) {
      start_gpu_ranks(ranks, [&](Rank rank) {
        int64_t free_bytes = 0;
        rank.admit = [&](std::span<const Program> programs) {
          const GpuMemory memory = measure_gpu_memory(rank.device);
          const Target gpu = rank.device.target();
          EXPECT_GT(memory.peer_bytes, 0);
          EXPECT_THAT(
              memory.communicator_bytes + memory.peer_bytes,
              testing::AllOf(testing::Le(gpu_reserved_bytes(programs, gpu, 4, 4) - library_bytes(gpu)),
                             testing::Ge((gpu_reserved_bytes(programs, gpu, 4, 4) - library_bytes(gpu)) * 9 / 10)));
          free_bytes = memory.free_bytes;
        };
        body(rank);
        EXPECT_EQ(measure_gpu_memory(rank.device).free_bytes, free_bytes);
      });
    });
    EXPECT_THAT(gpus.faults(), testing::IsEmpty());
  }
}

TEST(TrainingOnDoubles, AStepAllocatesNothingAndWaitsOnce) {
  const auto counts_after = [](int steps) {
    TinyJob job = kSmall;
    job.steps = steps;
    const FakeGpus gpus;
    train_tiny(job, strategy_of(job, {.micro_batch_size = 2}), start_gpu_ranks);
    return gpus.counts();
  };
  const FakeGpuCounts one = counts_after(1);
  const FakeGpuCounts two = counts_after(2);
  EXPECT_EQ(two.allocations, one.allocations);
  EXPECT_EQ(two.plans, one.plans);
  EXPECT_EQ(two.host_waits, one.host_waits + 1);
}

}  // namespace
}  // namespace redco
