// The checks that a job's first run makes of a GPU.
#include "app/self_check.h"

#include "backends/threads/threads.h"
#include "tests/cuda/anywhere/rig.h"
#include "tests/cuda/doubles/fake_gpus.h"
#include "tests/cuda/environment.h"
#include "tests/harness/tiny_job.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// It has biases, residuals, segments and dropout.
const TinyJob kJob{.family = "gpt2",
                   .layers = 1,
                   .group = 1,
                   .head_dim = 8,
                   .vocab = 23,
                   .dropout = 0.1,
                   .shape = {.rows = 4, .length = 6, .packed = true},
                   .steps = 1,
                   .precision = DType::bf16};

struct CheckedRun {
  Outcome outcome;
  std::vector<std::string> notes;  // rank 0's
  FakeGpuCounts by_check, by_job;
};

CheckedRun check_and_train(const FakeGpuOptions& options, const TinyJob& job = kJob, bool deterministic = false) {
  const FakeGpus gpus(options);
  const Parallel parallel{.block = {.data = options.count}, .micro_batch_size = 4};
  CheckedRun run;
  const RankStarter start = [&](int ranks, const std::function<void(const Rank&)>& body) {
    run_on_threads(ranks, [&](World& world, Communicator& /*host*/) {
      const auto device = make_cuda_device(world.rank(), ranks, deterministic);
      const auto admit = [&](std::span<const Program> programs) {
        check_new_gpu(*device, programs, world, [&](const std::string& note) {
          if (world.rank() == 0) run.notes.push_back(note);
        });
        world.barrier();
        if (world.rank() == 0) run.by_check = gpus.counts();
        world.barrier();
      };
      body({world, *device, *make_nccl_communicator(world, *device, ending_tests()), 0, admit});
    });
  };
  run.outcome = train_tiny(job, uniform_strategy(step_of(job), parallel, Backend::cuda), start);
  run.by_job = {.products = gpus.counts().products - run.by_check.products,
                .fused_attentions = gpus.counts().fused_attentions - run.by_check.fused_attentions,
                .flash_attentions = gpus.counts().flash_attentions - run.by_check.flash_attentions};
  EXPECT_THAT(gpus.faults(), IsEmpty());
  return run;
}

void expect_as_on_the_cpu(const CheckedRun& run, const TinyJob& job = kJob) {
  EXPECT_EQ(difference(run.outcome, train_on_one_device(job), job.precision == DType::bf16 ? 0x1p-6 : 1e-4), "");
}

class SelfCheck : public testing::Test {
  OwnCache cache_;
};

TEST_F(SelfCheck, PassesASoundGpuOnceForEachSetting) {
  const CheckedRun first = check_and_train({});
  EXPECT_THAT(first.notes, IsEmpty());
  EXPECT_GT(first.by_check.flash_attentions, 0);
  EXPECT_GT(first.by_job.flash_attentions, 0);
  EXPECT_EQ(check_and_train({}).by_check.kernels, 0);
  EXPECT_GT(check_and_train({}, kJob, /*deterministic=*/true).by_check.products, 0);
  EXPECT_GT(check_and_train({.count = 2}).by_check.products, 0);

  TinyJob in_fp32 = kJob;
  in_fp32.precision = DType::f32;
  EXPECT_GT(check_and_train({}, in_fp32).by_check.products, 0);
}

TEST_F(SelfCheck, LeavesOutAWrongEpilogueInEveryRun) {
  for (int turn = 0; turn < 2; ++turn) {
    const CheckedRun run = check_and_train({.planted = {.product = ProductFault::shifts_bias}});
    EXPECT_THAT(run.notes, ElementsAre(AllOf(HasSubstr("failed the first-run check (contract/forward_bias/bf16"),
                                             HasSubstr("products run without cuBLASLt's epilogues"))));
    EXPECT_GT(run.by_job.products, 0);
    expect_as_on_the_cpu(run);
  }
}

TEST_F(SelfCheck, TakesOurProductOnAllRanksIfOneNeedsIt) {
  const CheckedRun run = check_and_train({.count = 2, .planted = {.gpu = 1, .product = ProductFault::drops_last_term}});
  EXPECT_THAT(run.notes, ElementsAre(AllOf(HasSubstr("000000000001) failed"), HasSubstr("a plain kernel of ours"))));
  EXPECT_EQ(run.by_job.products, 0);
  EXPECT_GT(run.by_job.flash_attentions, 0);
  expect_as_on_the_cpu(run);
}

TEST_F(SelfCheck, LeavesOutCudnnOnAllRanksIfItIsWrongOnOne) {
  for (const bool packed : {true, false}) {
    TinyJob job = kJob;
    job.dropout = 0;
    job.shape.packed = packed;
    const CheckedRun run = check_and_train({.count = 2, .planted = {.gpu = 1, .cudnn_ignores_mask = true}}, job);
    EXPECT_THAT(run.notes, ElementsAre(testing::EndsWith("So on every rank, attention runs without cuDNN.")));
    EXPECT_EQ(run.by_job.fused_attentions, 0);
    EXPECT_GT(run.by_job.flash_attentions, 0);
    expect_as_on_the_cpu(run, job);
  }
}

TEST_F(SelfCheck, KeepsCudnnButTilesAllElseIfOurFusedKernelsAreWrong) {
  for (const double dropout : {0.1, 0.0}) {
    TinyJob job = kJob;
    job.dropout = dropout;
    const CheckedRun run = check_and_train({.planted = {.flash_ignores_segments = true}}, job);
    EXPECT_THAT(run.notes, ElementsAre(HasSubstr("So on every rank, the attention that cuDNN does not run is tiled")));
    EXPECT_EQ(run.by_job.flash_attentions, 0);
    EXPECT_EQ(run.by_job.fused_attentions > 0, dropout == 0);
    expect_as_on_the_cpu(run, job);
  }
}

TEST_F(SelfCheck, GetsRoundALibraryThatReportsAnError) {
  TinyJob job = kJob;
  job.precision = DType::f32;
  const CheckedRun run = check_and_train({.planted = {.product = ProductFault::fails_in_batches}}, job);
  EXPECT_THAT(run.notes, ElementsAre(HasSubstr("rank, the products of tiled attention run on a plain kernel")));
  expect_as_on_the_cpu(run, job);
}

TEST_F(SelfCheck, StopsOnlyAJobThatUsesTheFaultyOp) {
  const FakeGpuOptions faulty{.planted = {.idle_op = std::string(Rotary::kName)}};
  const CheckedRun run = check_and_train(faulty);
  EXPECT_THAT(run.notes, IsEmpty());
  expect_as_on_the_cpu(run);

  TinyJob llama = kJob;
  llama.family = "llama";
  EXPECT_THAT(error_of([&] { check_and_train(faulty, llama); }, ErrorKind::run_failed),
              AllOf(HasSubstr("(rotary/"), HasSubstr("This job needs that op")));
}

}  // namespace
}  // namespace redco
