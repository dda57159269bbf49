#include "core/schedule/verify_races.h"

#include <algorithm>
#include <map>

#include "core/base/error.h"

namespace redco {
namespace {

// For each stream, how many of its instructions are known to have ended.
using VectorClock = std::array<int64_t, kStreamCount>;

struct Touch {
  int64_t tick = 0;  // of its stream's clock
  bool on_host = false;
  Range bytes;
  bool writes = false;
  NodeId node = 0;
};

class RaceFinder {
 public:
  explicit RaceFinder(const Program& program) : program_(program) {}

  void play(const Instruction& instruction) {
    const auto stream = static_cast<size_t>(instruction.stream);
    VectorClock& clock = clocks_[stream];
    ++clock[stream];
    if (const auto* record = std::get_if<Record>(&instruction.work)) events_[record->event] = clock;
    if (const auto* wait = std::get_if<Wait>(&instruction.work)) {
      ensure(events_.contains(wait->event), "rank {} waits for event {} before it is recorded", program_.rank,
             wait->event);
      std::ranges::transform(clock, events_[wait->event], clock.begin(), std::ranges::max);
    }
    for_each_operand(instruction, [&](const Ref& ref, Access access) {
      const Buffer& buffer = program_.buffers.at(ref.buffer);
      ensure(ref.offset >= 0 && ref.offset + ref.bytes <= buffer.bytes, "node {} reaches outside its buffer on rank {}",
             instruction.node, program_.rank);
      const Touch touch{clock[stream],
                        buffer.on_host,
                        {buffer.offset + ref.offset, ref.bytes},
                        access != Access::read,
                        instruction.node};
      for (size_t other = 0; other < kStreamCount; ++other) {
        if (other != stream) check_against(touch, touches_[other], clock[other]);
      }
      touches_[stream].push_back(touch);
    });
  }

 private:
  void check_against(const Touch& touch, const std::vector<Touch>& earlier, int64_t ended) const {
    for (auto at = earlier.rbegin(); at != earlier.rend() && at->tick > ended; ++at) {
      const Touch& other = *at;
      const bool overlaps = touch.on_host == other.on_host && touch.bytes.begin < other.bytes.end() &&
                            other.bytes.begin < touch.bytes.end();
      ensure(!overlaps || !(touch.writes || other.writes), "on rank {}, nodes {} and {} race for the bytes at {:x}",
             program_.rank, other.node, touch.node, std::max(touch.bytes.begin, other.bytes.begin));
    }
  }

  const Program& program_;
  std::array<VectorClock, kStreamCount> clocks_{};
  std::map<Event, VectorClock> events_;
  std::array<std::vector<Touch>, kStreamCount> touches_;
};

}  // namespace

void verify_no_races(const Program& program) {
  RaceFinder finder(program);
  for (const Segment& segment : program.segments) {
    // A second round shows whatever one round leaves to the next.
    for (int round = 0; round < std::min(segment.repeats, 2); ++round) {
      for (const Instruction& instruction : segment.instructions) finder.play(instruction);
    }
  }
}

}  // namespace redco
