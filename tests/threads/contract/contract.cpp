#include "tests/threads/contract/contract.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "core/base/error.h"
#include "core/base/random.h"

namespace redco {
namespace {

using Bytes = std::vector<std::byte>;
using Members = std::vector<int>;

constexpr Stream kStream = Stream::communication;
constexpr std::byte kUntouched{0xa5};
constexpr int64_t kGuardBytes = 64;

void require(bool holds, std::string_view what) {
  if (!holds) fail_run("wrong result: {}", what);
}

// Elements of any rank's source, which every rank can work out.
struct Tensor {
  DType dtype;
  uint64_t key;

  int32_t integer(int rank, int64_t index) const { return static_cast<int32_t>(random_bits(fold(key, rank), index)); }

  // Of very different sizes, so that the order of a sum shows.
  float real(int rank, int64_t index) const {
    const auto value = std::bit_cast<float>((integer(rank, index) & 0x87ffffffU) | 0x38000000U);
    return dtype == DType::bf16 ? to_float(to_bfloat16(value)) : value;
  }

  void append_reduced(Bytes& bytes, std::span<const int> members, Reduction reduction, int64_t first,
                      int64_t count) const {
    const int64_t width = element_bytes(dtype);
    bytes.resize(bytes.size() + count * width);
    std::byte* next = bytes.data() + bytes.size() - count * width;
    for (int64_t index = first; index < first + count; ++index, next += width) {
      if (dtype == DType::i32) {
        const auto value = static_cast<int32_t>(
            total<int64_t>(members, reduction, [&](int member) { return integer(member, index); }));
        std::memcpy(next, &value, sizeof value);
      } else {
        const auto value = total<float>(members, reduction, [&](int member) { return real(member, index); });
        convert_from_floats(dtype, &value, next, 1);
      }
    }
  }

  void append(Bytes& bytes, int rank, int64_t count) const {
    append_reduced(bytes, {&rank, 1}, Reduction::sum, 0, count);
  }

  template <typename T>
  static T total(std::span<const int> members, Reduction reduction, const auto& term_of) {
    T result = term_of(members[0]);
    for (const int member : members.subspan(1)) {
      const T term = term_of(member);
      result = reduction == Reduction::sum ? result + term : std::max(result, term);
    }
    return result;
  }
};

int64_t draw_count(std::mt19937& random, int64_t most) {
  return random() % 4 == 0 ? 0 : static_cast<int64_t>(random() % most);
}

// One rank's side of a transfer.
struct Buffers {
  Bytes source, target, expected;
};

Buffers make_buffers(const Collective& call, const Tensor& tensor, const std::vector<int64_t>& counts,
                     const Members& members, int rank) {
  const auto me = std::ranges::find(members, rank) - members.begin();
  const int64_t whole = std::reduce(counts.begin(), counts.end());
  Buffers buffers;
  tensor.append(buffers.source, rank, call.kind == CollectiveKind::all_gather ? counts[me] : whole);
  switch (call.kind) {
    case CollectiveKind::all_reduce: tensor.append_reduced(buffers.expected, members, call.reduction, 0, whole); break;
    case CollectiveKind::reduce_scatter:
      tensor.append_reduced(buffers.expected, members, call.reduction, std::reduce(counts.begin(), counts.begin() + me),
                            counts[me]);
      break;
    case CollectiveKind::all_gather:
      for (size_t piece = 0; piece < counts.size(); ++piece) {
        tensor.append(buffers.expected, members[piece], counts[piece]);
      }
      break;
  }
  buffers.expected.resize(buffers.expected.size() + kGuardBytes, kUntouched);
  buffers.target.assign(buffers.expected.size(), kUntouched);
  return buffers;
}

// A collective with its memory, ready to run.
struct Trial {
  Collective call;
  std::vector<Buffers> buffers;
};

Trial make_trial(int seed, GroupId group, const Members& members, int rank) {
  constexpr std::array kDTypes{DType::f32, DType::bf16, DType::i32};
  std::mt19937 random(seed);
  Trial trial{{static_cast<CollectiveKind>(seed % 3), group, kDTypes[seed / 3 % 3],
               seed / 9 % 2 == 0 ? Reduction::sum : Reduction::max}};
  const bool is_whole = trial.call.kind == CollectiveKind::all_reduce;
  // The first few outgrow any staging buffer.
  const bool is_long = seed < 6;
  const int64_t most = seed % 2 == 0 ? 40 : 9000;
  trial.buffers.resize(is_long ? 3 : random() % 6);
  for (Buffers& buffers : trial.buffers) {
    std::vector<int64_t> counts(is_whole ? 1 : members.size());
    for (int64_t& count : counts) count = draw_count(random, most);
    if (is_long && &buffers == &trial.buffers[1]) counts[random() % counts.size()] += 1'300'001;
    buffers = make_buffers(trial.call, {trial.call.dtype, random()}, counts, members, rank);
    const bool in_place = is_whole && random() % 2 == 0;
    if (in_place) std::ranges::copy(buffers.source, buffers.target.begin());
    trial.call.transfers.push_back(
        {(in_place ? buffers.target : buffers.source).data(), buffers.target.data(), counts});
  }
  return trial;
}

Members ranks_where(const World& world, const auto& belongs) {
  Members members;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (belongs(rank)) members.push_back(rank);
  }
  return members;
}

template <typename T>
std::vector<float> all_reduce(Communicator& communicator, GroupId group, Reduction reduction, std::vector<T> values) {
  auto* data = reinterpret_cast<std::byte*>(values.data());
  const DType dtype = std::is_same_v<T, float> ? DType::f32 : DType::bf16;
  communicator.run(kStream,
                   {CollectiveKind::all_reduce, group, dtype, reduction, {{data, data, {std::ssize(values)}}}});
  std::vector<float> result;
  for (const T value : values) result.push_back(to_float(value));
  return result;
}

}  // namespace

GroupId add_whole_group(const World& world, Communicator& communicator) {
  return communicator.add_group(ranks_where(world, [](int) { return true; }));
}

void check_world(World& world) {
  const auto text_of = [](int rank) { return std::string(rank % 3 * 400'000, static_cast<char>(rank)); };
  for (const std::string& text : {std::string(), std::string("a\0b", 3), text_of(2)}) {
    require(world.broadcast(world.rank() == 0 ? text : "ignored") == text, "broadcast");
  }
  world.barrier();
  const std::vector<std::string> all = world.gather(text_of(world.rank()));
  require(std::ssize(all) == (world.rank() == 0 ? world.size() : 0), "the number of parts gathered");
  for (int rank = 0; rank < std::ssize(all); ++rank) require(all[rank] == text_of(rank), "gather");
}

void check_collectives(const World& world, Communicator& communicator) {
  const int me = world.rank();
  std::vector<Members> groups{ranks_where(world, [](int) { return true; }),
                              ranks_where(world, [&](int rank) { return rank / 2 == me / 2; }),
                              ranks_where(world, [&](int rank) { return rank % 2 == me % 2; }),
                              {me}};
  std::rotate(groups[0].begin(), groups[0].end() - 1, groups[0].end());
  for (const Members& members : groups) communicator.add_group(members);

  constexpr int kSeeds = 72;
  std::vector<Trial> trials;
  for (int seed = 0; seed < kSeeds; ++seed) {
    // Every long one is on the whole world, and some also on the smaller groups.
    for (int group = 0; group < 4; ++group) {
      if (seed >= 6 || group == 0 || group == seed % 4) trials.push_back(make_trial(seed, group, groups[group], me));
    }
  }
  // With nothing in between, so that ranks run ahead of each other into the next group's call.
  for (const Trial& trial : trials) communicator.run(kStream, trial.call);
  for (size_t index = 0; index < trials.size(); ++index) {
    for (const Buffers& buffers : trials[index].buffers) {
      require(buffers.target == buffers.expected, fmt::format("collective {} on rank {}", index, me));
    }
  }
}

void check_special_values(const World& world, Communicator& communicator) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr int kLength = 67;  // whole vectors, and a tail
  const GroupId group = add_whole_group(world, communicator);
  for (const Reduction reduction : {Reduction::sum, Reduction::max}) {
    for (int odd_rank = 0; odd_rank < world.size(); ++odd_rank) {
      for (const float odd : {kInfinity, std::nanf("")}) {
        const float mine = world.rank() == odd_rank ? odd : 1.0F;
        const auto is_odd = [&](float value) { return std::isnan(odd) ? std::isnan(value) : value == odd; };
        require(std::ranges::all_of(all_reduce(communicator, group, reduction, std::vector(kLength, mine)), is_odd),
                "a value that is not finite, in fp32");
        require(std::ranges::all_of(all_reduce(communicator, group, reduction, std::vector(kLength, to_bfloat16(mine))),
                                    is_odd),
                "a value that is not finite, in bf16");
      }
    }
  }
  // Above 256, bf16 holds only even numbers. Rounding after each term would never leave 256.
  constexpr std::array kRounded{256.0F, 256.0F, 258.0F, 260.0F, 260.0F, 260.0F, 262.0F, 264.0F};
  const std::vector terms(kLength, to_bfloat16(world.rank() == 0 ? 256.0F : 1.0F));
  require(all_reduce(communicator, group, Reduction::sum, terms) == std::vector(kLength, kRounded.at(world.size() - 1)),
          "a bf16 sum is rounded once, to even");
}

void check_messages(const World& world, Communicator& communicator) {
  constexpr std::array<int64_t, 3> kCounts{700'001, 1, 131'072};
  const auto content = [&](int from, int to, int64_t count) {
    Bytes bytes;
    Tensor{DType::i32, fold(count, to)}.append(bytes, from, count);
    return bytes;
  };
  // Each rank sends to both its neighbours at once, which no order of blocking sends could do.
  std::vector<Bytes> sent, received, expected;
  std::vector<Message> sends, receives;
  for (const int64_t count : kCounts) {
    for (const int peer : {(world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size()}) {
      if (peer == world.rank()) continue;
      sent.push_back(content(world.rank(), peer, count));
      expected.push_back(content(peer, world.rank(), count));
      received.emplace_back(expected.back().size());
      sends.push_back({peer, sent.back().data(), std::ssize(sent.back())});
      receives.push_back({peer, received.back().data(), std::ssize(received.back())});
    }
  }
  communicator.exchange(kStream, sends, receives);
  require(received == expected, "messages in one call");

  for (Bytes& bytes : received) std::ranges::fill(bytes, kUntouched);
  if (world.rank() == 0) {
    communicator.exchange(kStream, {}, receives);
    communicator.exchange(kStream, sends, {});
  } else {
    communicator.exchange(kStream, sends, receives);
  }
  require(received == expected, "messages that match across calls");
}

}  // namespace redco
