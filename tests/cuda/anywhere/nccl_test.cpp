// The NCCL communicator's results.
#include <numeric>

#include "core/base/random.h"
#include "tests/cuda/anywhere/checks.h"

namespace redco {
namespace {

constexpr Stream kStream = Stream::communication;

// Small whole numbers, whose sums are exact in bf16 in any order.
float element(uint64_t key, int rank, int64_t index) {
  return static_cast<float>(fold(fold(key, rank), index) % 61) - 30;
}

struct Piece {
  DeviceTensor source, target;
  std::vector<float> expected;
};

// This rank's side of one transfer. The target has one element more, which must stay 0.
Piece make_piece(Device& device, const Collective& call, const std::vector<int64_t>& counts,
                 const std::vector<int>& members, int rank, uint64_t key) {
  const auto place = std::ranges::find(members, rank) - members.begin();
  const int64_t whole = std::reduce(counts.begin(), counts.end());
  std::vector<float> expected;
  if (call.kind == CollectiveKind::all_gather) {
    for (size_t owner = 0; owner < members.size(); ++owner) {
      for (int64_t index = 0; index < counts[owner]; ++index) expected.push_back(element(key, members[owner], index));
    }
  } else {
    const bool scatters = call.kind == CollectiveKind::reduce_scatter;
    const int64_t first = scatters ? std::reduce(counts.begin(), counts.begin() + place) : 0;
    for (int64_t index = first; index < first + counts[scatters ? place : 0]; ++index) {
      std::vector<float> terms;
      for (const int member : members) terms.push_back(element(key, member, index));
      expected.push_back(call.reduction == Reduction::sum ? std::reduce(terms.begin(), terms.end())
                                                          : std::ranges::max(terms));
    }
  }
  expected.push_back(0);
  const int64_t source_count = call.kind == CollectiveKind::all_gather ? counts[place] : whole;
  Piece piece{{device, call.dtype, source_count}, {device, call.dtype, std::ssize(expected)}, expected};
  piece.source.write(kStream, [&](int64_t index) { return element(key, rank, index); });
  return piece;
}

void check_collectives(World& world, Device& device, Communicator& communicator) {
  const int me = world.rank();
  std::vector<std::vector<int>> groups(4);
  for (int rank = 0; rank < world.size(); ++rank) {
    groups[0].push_back(rank);
    groups[1].push_back((rank + 1) % world.size());
    if (rank % 2 == me % 2) groups[2].push_back(rank);
  }
  groups[3] = {me};
  for (const std::vector<int>& members : groups) communicator.add_group(members);

  for (int trial = 0; trial < 72; ++trial) {
    Collective call{static_cast<CollectiveKind>(trial % 3), trial / 3 % 4,
                    std::array{DType::f32, DType::bf16, DType::i32}[trial / 12 % 3],
                    trial < 36 ? Reduction::sum : Reduction::max};
    const std::vector<int>& members = groups[call.group];
    std::vector<Piece> pieces;
    // Merged: even pieces, uneven ones of which some are empty, and none at all.
    for (int transfer = 0; transfer < 3; ++transfer) {
      std::vector<int64_t> counts(call.kind == CollectiveKind::all_reduce ? 1 : members.size(), transfer == 0 ? 37 : 0);
      for (size_t owner = 0; transfer == 1 && owner < counts.size(); ++owner)
        counts[owner] = fold(trial, owner) % 4 * 101;
      pieces.push_back(make_piece(device, call, counts, members, me, fold(trial, transfer)));
      call.transfers.push_back({pieces.back().source.data(), pieces.back().target.data(), counts});
    }
    communicator.run(kStream, call);
    for (const Piece& piece : pieces) EXPECT_EQ(piece.target.read(kStream), piece.expected) << "trial " << trial;
  }
}

void check_all_reduce_in_place(World& world, Device& device, Communicator& communicator) {
  std::vector<int> everyone(world.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const GroupId group = communicator.add_group(everyone);
  DeviceTensor tensor(device, DType::f32, 3);
  tensor.write(kStream, [](int64_t index) { return index; });
  communicator.run(kStream, {.group = group, .transfers = {{tensor.data(), tensor.data(), {3}}}});
  EXPECT_THAT(tensor.read(kStream), testing::ElementsAre(0, world.size(), 2 * world.size()));
}

// Each rank sends twice to both its neighbours at once, which no order of blocking sends could do.
void check_messages(World& world, Device& device, Communicator& communicator) {
  std::vector<Piece> pieces;
  std::vector<Message> sends, receives;
  for (const int64_t count : {1, 5001}) {
    for (const int peer : {(world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size()}) {
      if (peer == world.rank()) continue;
      Piece& piece = pieces.emplace_back(Piece{{device, DType::bf16, count}, {device, DType::bf16, count}});
      piece.source.write(kStream, [&](int64_t index) { return element(count + peer, world.rank(), index); });
      for (int64_t index = 0; index < count; ++index)
        piece.expected.push_back(element(count + world.rank(), peer, index));
      sends.push_back({peer, piece.source.data(), 2 * count});
      receives.push_back({peer, piece.target.data(), 2 * count});
    }
  }
  communicator.exchange(kStream, sends, receives);
  for (const Piece& piece : pieces) EXPECT_EQ(piece.target.read(kStream), piece.expected);
}

class Nccl : public testing::TestWithParam<int> {
 protected:
  static void on_each_rank(uint64_t seed, const std::function<void(World&, Device&, Communicator&)>& body) {
    with_gpus(GetParam(), seed, [&] { run_on_gpus(GetParam(), body); });
  }
};

TEST_P(Nccl, RunsEveryCollectiveOnEvenAndUnevenPieces) { on_each_rank(GetParam(), check_collectives); }

TEST_P(Nccl, ReducesInPlace) { on_each_rank(0, check_all_reduce_in_place); }

TEST_P(Nccl, ExchangesMessagesInBothDirectionsAtOnce) { on_each_rank(1, check_messages); }

TEST_P(Nccl, KeepsTheOrderThatEventsAskFor) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    on_each_rank(seed, [](World& world, Device& device, Communicator& communicator) {
      EXPECT_TRUE(pipeline_is_right(world, device, communicator));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Ranks, Nccl, testing::Values(1, 2, 3, 4), testing::PrintToStringParamName());

}  // namespace
}  // namespace redco
