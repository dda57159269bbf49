#include "backends/threads/threads.h"

#include <gmock/gmock.h>

#include "tests/support/errors.h"
#include "tests/threads/contract/contract.h"

namespace redco {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string failure_of(int ranks, const std::function<void(World&, Communicator&)>& body) {
  return error_of([&] { run_on_threads(ranks, body); }, ErrorKind::run_failed);
}

TEST(Threads, KeepTheContract) {
  for (const int ranks : {1, 2, 5}) {
    EXPECT_NO_THROW(run_on_threads(ranks, [](World& world, Communicator& communicator) {
      check_world(world);
      check_collectives(world, communicator);
      check_special_values(world, communicator);
      check_messages(world, communicator);
    })) << ranks;
  }
}

TEST(Threads, FirstErrorReleasesTheOthers) {
  const auto body = [](World& world, Communicator&) {
    if (world.rank() == 2) fail_input("bad row");
    world.barrier();
  };
  EXPECT_EQ(error_of([&] { run_on_threads(4, body); }), "bad row");
}

TEST(Threads, CallsThatDifferAreNamed) {
  const auto body = [](World& world, Communicator& communicator) {
    std::array<std::byte, 8> data{};
    const GroupId group = add_whole_group(world, communicator);
    communicator.run(Stream::communication,
                     {.group = group, .transfers = {{data.data(), data.data(), {world.rank() + 1}}}});
  };
  EXPECT_THAT(failure_of(2, body), AllOf(HasSubstr("fp32 [1]"), HasSubstr("fp32 [2]")));
}

TEST(Threads, GroupsMustAgree) {
  const auto body = [](World& world, Communicator& communicator) {
    communicator.add_group(std::array{world.rank(), 1 - world.rank()});
  };
  EXPECT_THAT(failure_of(2, body), HasSubstr("disagree on their group"));
}

TEST(Threads, DeadlockShowsWhatEachRankWaitsFor) {
  const auto body = [](World& world, Communicator& communicator) {
    std::byte data{};
    if (world.rank() < 2) communicator.exchange(Stream::communication, {{{1 - world.rank(), &data, 1}}}, {});
  };
  EXPECT_THAT(failure_of(3, body),
              AllOf(HasSubstr("deadlock"), HasSubstr("rank 0: (send 1 bytes to 1)"), HasSubstr("rank 2: has ended")));
}

TEST(Threads, MessageLengthsMustAgree) {
  const auto body = [](World& world, Communicator& communicator) {
    std::array<std::byte, 2> data{};
    const std::array message{Message{1 - world.rank(), data.data(), world.rank() + 1}};
    communicator.exchange(Stream::communication, message, message);
  };
  EXPECT_THAT(failure_of(2, body), HasSubstr("bytes, but rank"));
}

}  // namespace
}  // namespace redco
