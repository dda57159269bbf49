#include "core/plan/simulate.h"

#include <algorithm>
#include <map>

#include "core/base/overloaded.h"
#include "core/cost/times.h"

namespace redco {
namespace {

// Links carry both directions at once, and the messages of one direction share theirs.
double exchange_seconds(const Cluster& cluster, int rank, const Exchange& exchange) {
  double seconds = 0;
  for (const auto* parts : {&exchange.sends, &exchange.receives}) {
    std::map<const Link*, int64_t> bytes;
    for (const auto& [peer, data] : *parts) bytes[&link_between(cluster, rank, peer)] += data.bytes;
    for (const auto& [link, total] : bytes) seconds = std::max(seconds, transfer_seconds(*link, total));
  }
  return seconds;
}

// When each side arrived at each message from one rank to another.
struct Channel {
  std::vector<double> sent;
  std::vector<double> received;
};
using Channels = std::map<std::pair<int, int>, Channel>;

class Player {
 public:
  Player(const Cluster& cluster, const Program& program) : program_(program) {
    for (const Segment& segment : program.segments) {
      std::vector<double>& seconds = seconds_.emplace_back();
      for (const Instruction& each : segment.instructions) seconds.push_back(instruction_seconds(cluster, program, each));
    }
  }

  double end_seconds() const { return std::ranges::max(clocks_); }

  // Plays until it must wait for another stage. Returns whether it got anywhere.
  bool play(Channels& channels) {
    bool has_moved = false;
    for (; segment_ < program_.segments.size(); ++segment_, round_ = 0) {
      const Segment& segment = program_.segments[segment_];
      for (; round_ < segment.repeats; ++round_, next_ = 0) {
        for (; next_ < segment.instructions.size(); ++next_, has_moved = true) {
          const Instruction& instruction = segment.instructions[next_];
          double& clock = clocks_[static_cast<size_t>(instruction.stream)];
          if (const auto* record = std::get_if<Record>(&instruction.work)) events_[record->event] = clock;
          if (const auto* wait = std::get_if<Wait>(&instruction.work)) clock = std::max(clock, events_[wait->event]);
          const auto* exchange = std::get_if<Exchange>(&instruction.work);
          if (exchange != nullptr && exchange->crosses_stages) {
            has_moved = has_moved || awaited_.empty();
            if (!meet_peers(*exchange, channels, clock)) return has_moved;
          }
          clock += seconds_[segment_][next_];
        }
      }
    }
    return has_moved;
  }

 private:
  bool meet_peers(const Exchange& exchange, Channels& channels, double& clock) {
    if (awaited_.empty()) {
      for (const Exchange::Part& send : exchange.sends) {
        Channel& channel = channels[{program_.rank, send.peer}];
        awaited_.emplace_back(&channel.received, channel.sent.size());
        channel.sent.push_back(clock);
      }
      for (const Exchange::Part& receive : exchange.receives) {
        Channel& channel = channels[{receive.peer, program_.rank}];
        awaited_.emplace_back(&channel.sent, channel.received.size());
        channel.received.push_back(clock);
      }
    }
    for (const auto& [arrivals, index] : awaited_) {
      if (index >= arrivals->size()) return false;
      clock = std::max(clock, (*arrivals)[index]);
    }
    awaited_.clear();
    return true;
  }

  const Program& program_;
  std::vector<std::vector<double>> seconds_;
  size_t segment_ = 0;
  int round_ = 0;
  size_t next_ = 0;
  std::array<double, kStreamCount> clocks_{};
  std::map<Event, double> events_;
  std::vector<std::pair<const std::vector<double>*, size_t>> awaited_;
};

}  // namespace

double instruction_seconds(const Cluster& cluster, const Program& program, const Instruction& instruction) {
  return std::visit(
      Overloaded{
          [&](const Launch& launch) { return kernel_seconds(cluster, launch.call); },
          [&](const Feed& feed) { return transfer_seconds(cluster.to_host_memory, feed.target.bytes); },
          [&](const Fetch& fetch) { return transfer_seconds(cluster.to_host_memory, fetch.source.bytes); },
          [&](const Move& move) { return transfer_seconds(cluster.to_host_memory, move.source.bytes); },
          [&](const Collect& collect) {
            return collective_seconds(cluster, collect.kind, program.groups[collect.group], collect.bytes());
          },
          [&](const Exchange& exchange) { return exchange_seconds(cluster, program.rank, exchange); },
          [](const Record&) { return 0.0; },
          [](const Wait&) { return 0.0; },
      },
      instruction.work);
}

double simulate_step_seconds(const Cluster& cluster, std::span<const Program* const> stages) {
  std::vector<Player> players;
  for (const Program* program : stages) players.emplace_back(cluster, *program);
  Channels channels;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (Player& player : players) has_moved = player.play(channels) || has_moved;
  }
  return std::ranges::max_element(players, {}, &Player::end_seconds)->end_seconds();
}

}  // namespace redco
