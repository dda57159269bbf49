// The NCCL communicator's setting up, and its failures, none of which may hang.
#include <thread>

#include "tests/cuda/anywhere/rig.h"
#include "tests/cuda/doubles/fake_gpus.h"
#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::HasSubstr;

std::string error_on(
    int ranks, const std::function<void(World&, Device&, Communicator&)>& body = [](auto&...) {}) {
  return error_of([&] { run_on_gpus(ranks, body); }, ErrorKind::run_failed);
}

void start_all_reduce(Communicator& communicator, GroupId group, const DeviceTensor& x) {
  communicator.run(Stream::communication, {.group = group, .transfers = {{x.data(), x.data(), {1}}}});
}

TEST(NcclSetUp, MakesOneCommunicatorForEachDistinctGroupAndWarmsItUp) {
  const FakeGpus gpus({.count = 4});
  run_on_gpus(4, [](World& world, Device& /*device*/, Communicator& communicator) {
    const std::array pair{world.rank() / 2 * 2, world.rank() / 2 * 2 + 1};
    EXPECT_EQ(communicator.add_group(std::array{0, 1, 2, 3}), 0);
    EXPECT_EQ(communicator.add_group(pair), 1);
    EXPECT_EQ(communicator.add_group(pair), 2);
    EXPECT_EQ(communicator.add_group(std::array{world.rank()}), 3);
  });
  EXPECT_EQ(gpus.counts().communicators, 2 * 4);
  EXPECT_GE(gpus.counts().nccl_kernels, 3 * gpus.counts().communicators);
  EXPECT_THAT(gpus.faults(), testing::IsEmpty());
}

TEST(NcclSetUp, NeedsTheLibraryOnlyForSeveralRanks) {
  const FakeGpus gpus({.count = 2, .nccl = FakeLibrary::missing});
  run_on_gpus(1,
              [](World&, Device&, Communicator& communicator) { EXPECT_EQ(communicator.add_group(std::array{0}), 0); });
  EXPECT_EQ(error_on(2), "NCCL did not load.");
}

TEST(NcclSetUp, NamesTwoRanksThatHaveOneGpu) {
  const FakeGpus gpus;
  EXPECT_THAT(error_on(2), HasSubstr("ranks 0 and 1 both have GPU-"));
}

TEST(NcclSetUp, ReportsAFailureToConnect) {
  const FakeGpus gpus({.count = 2, .nccl = FakeLibrary::refusing});
  EXPECT_THAT(error_on(2), HasSubstr("NCCL failed while connecting the ranks"));
}

TEST(NcclFailure, EndsTheWaitAndEveryLaterCall) {
  FakeGpus gpus({.count = 2});
  run_on_gpus(2, [&](World& world, Device& device, Communicator& communicator) {
    const GroupId group = communicator.add_group(std::array{0, 1});
    const DeviceTensor x(device, DType::f32, 1);
    start_all_reduce(communicator, group, x);
    world.barrier();
    gpus.break_network();
    const std::string cause = error_of([&] { device.synchronize(); }, ErrorKind::run_failed);
    EXPECT_THAT(cause, HasSubstr("NCCL failed: a peer or the network failed"));
    EXPECT_EQ(error_of([&] { start_all_reduce(communicator, group, x); }, ErrorKind::run_failed), cause);
  });
  EXPECT_THAT(gpus.faults(), testing::IsEmpty());
}

TEST(NcclFailure, IsNoticedWhileTheRanksOwnThreadIsStuck) {
  FakeGpus gpus({.count = 2});
  run_on_gpus(2, [&](World& world, Device& /*device*/, Communicator& /*communicator*/) {
    world.barrier();
    gpus.break_network();
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (gpus.counts().aborts < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    EXPECT_EQ(gpus.counts().aborts, 2);
  });
}

// Freeing memory waits for the whole GPU, so unwinding would wait for the collective.
TEST(NcclFailure, LetsARankUnwindPastACollectiveThatNoPeerJoins) {
  const FakeGpus gpus({.count = 2});
  EXPECT_EQ(error_on(2,
                     [](World& world, Device& device, Communicator& communicator) {
                       const GroupId group = communicator.add_group(std::array{0, 1});
                       const DeviceTensor x(device, DType::f32, 1);
                       world.barrier();
                       if (world.rank() == 1) return world.barrier();
                       start_all_reduce(communicator, group, x);
                       fail_run("the disk is full");
                     }),
            "the disk is full");
  EXPECT_THAT(gpus.faults(), testing::IsEmpty());
}

}  // namespace
}  // namespace redco
