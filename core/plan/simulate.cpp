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
    for (const bool is_near : {true, false}) {
      int64_t bytes = 0;
      int any_peer = 0;
      for (const auto& [peer, data] : *parts) {
        if ((peer / cluster.devices_per_host == rank / cluster.devices_per_host) != is_near) continue;
        bytes += data.bytes;
        any_peer = peer;
      }
      if (bytes > 0) seconds = std::max(seconds, transfer_seconds(link_between(cluster, rank, any_peer), bytes));
    }
  }
  return seconds;
}

// When each side arrived at each message from one rank to another.
struct Channel {
  std::vector<double> sent;
  std::vector<double> received;
};
using Channels = std::map<std::pair<int, int>, Channel>;

// An instruction, as far as time goes.
struct Cost {
  double seconds = 0;
  double stolen_seconds = 0;  // from the computation beside it
  bool is_traffic = false;
};

// By segment.
using Costs = std::vector<std::vector<Cost>>;

Costs costs_of(const Cluster& cluster, const Program& program) {
  Costs costs;
  for (const Segment& segment : program.segments) {
    costs.emplace_back();
    for (const Instruction& instruction : segment.instructions) {
      Cost& cost = costs.back().emplace_back(Cost{instruction_seconds(cluster, program, instruction)});
      int peer = -1;
      if (const auto* collect = std::get_if<Collect>(&instruction.work)) {
        const std::vector<int>& members = program.groups[collect->group];
        peer = members.front() == program.rank ? members.back() : members.front();
      } else if (const auto* exchange = std::get_if<Exchange>(&instruction.work)) {
        peer = (exchange->sends.empty() ? exchange->receives : exchange->sends).back().peer;
      }
      cost.is_traffic = peer >= 0;
      // A kernel on the side competes for the same processor.
      const bool is_side_kernel =
          instruction.stream != Stream::compute && std::holds_alternative<Launch>(instruction.work);
      if (is_side_kernel) cost.stolen_seconds = cost.seconds;
      if (cost.is_traffic) cost.stolen_seconds = cost.seconds * link_between(cluster, program.rank, peer).interference;
    }
  }
  return costs;
}

class Player {
 public:
  Player(const Program& program, const Costs& costs, bool is_traffic_free, const SpanSink& sink)
      : program_(program), costs_(costs), is_traffic_free_(is_traffic_free), sink_(sink) {}

  double end_seconds() const { return std::ranges::max(clocks_); }
  double traffic_seconds() const { return traffic_seconds_; }

  // Plays until it must wait for another stage. Returns whether it got anywhere.
  bool play(Channels& channels) {
    bool has_moved = false;
    for (; segment_ < program_.segments.size(); ++segment_, round_ = 0) {
      const Segment& segment = program_.segments[segment_];
      for (; round_ < segment.repeats; ++round_, next_ = 0) {
        for (; next_ < segment.instructions.size(); ++next_, has_moved = true) {
          const Instruction& instruction = segment.instructions[next_];
          double& clock = clocks_[static_cast<size_t>(instruction.stream)];
          if (const auto* record = std::get_if<Record>(&instruction.work)) {
            events_.resize(std::max<size_t>(events_.size(), record->event + 1));
            events_[record->event] = clock;
          }
          if (const auto* wait = std::get_if<Wait>(&instruction.work)) clock = std::max(clock, events_[wait->event]);
          const auto* exchange = std::get_if<Exchange>(&instruction.work);
          if (exchange != nullptr && exchange->crosses_stages) {
            has_moved = has_moved || awaited_.empty();
            if (!meet_peers(*exchange, channels, clock)) return has_moved;
          }
          const Cost& cost = costs_[segment_][next_];
          if (cost.seconds == 0 || (cost.is_traffic && is_traffic_free_)) continue;
          if (sink_) sink_(program_, instruction, clock, cost.seconds);
          clock += cost.seconds;
          // If the compute stream goes on to wait for this anyway, the wait absorbs the loss.
          clocks_[static_cast<size_t>(Stream::compute)] += cost.stolen_seconds;
          if (cost.is_traffic) traffic_seconds_ += cost.seconds;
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
  const Costs& costs_;
  bool is_traffic_free_;
  const SpanSink& sink_;
  double traffic_seconds_ = 0;
  size_t segment_ = 0;
  int round_ = 0;
  size_t next_ = 0;
  std::array<double, kStreamCount> clocks_{};
  std::vector<double> events_;
  std::vector<std::pair<const std::vector<double>*, size_t>> awaited_;
};

StepTime play_all(std::span<const Program> stages, const std::vector<Costs>& costs, bool is_traffic_free,
                  const SpanSink& sink) {
  std::vector<Player> players;
  for (size_t stage = 0; stage < stages.size(); ++stage)
    players.emplace_back(stages[stage], costs[stage], is_traffic_free, sink);
  Channels channels;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (Player& player : players) has_moved = player.play(channels) || has_moved;
  }
  return {std::ranges::max_element(players, {}, &Player::end_seconds)->end_seconds(),
          std::ranges::max_element(players, {}, &Player::traffic_seconds)->traffic_seconds()};
}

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

StepTime simulate_step(const Cluster& cluster, std::span<const Program> stages, const SpanSink& sink) {
  std::vector<Costs> costs;
  for (const Program& program : stages) costs.push_back(costs_of(cluster, program));
  StepTime time = play_all(stages, costs, /*is_traffic_free=*/false, sink);
  if (time.traffic_seconds > 0) time.exposed_seconds = time.seconds - play_all(stages, costs, true, {}).seconds;
  return time;
}

}  // namespace redco
