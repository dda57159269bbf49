#include "core/schedule/verify_traffic.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "core/base/error.h"
#include "core/base/random.h"

namespace redco {
namespace {

// One side of a message between two ranks.
struct Handshake {
  uint64_t signature = 0;  // of all that the two sides must agree on
  int32_t call = 0;
  int32_t peer = 0;
  int32_t node = 0;
  int32_t sends = 0;
};

uint64_t signature_of(const Collect& collect, const std::vector<int>& members) {
  uint64_t signature = fold(fold(static_cast<uint64_t>(collect.kind), collect.group),
                            fold(static_cast<uint64_t>(collect.dtype), static_cast<uint64_t>(collect.reduction)));
  for (const int member : members) signature = fold(signature, member);
  for (const Collect::Part& part : collect.parts) {
    for (const int64_t count : part.counts) signature = fold(signature, count);
  }
  return signature;
}

// A rank, blocked in a call until all its handshakes are made.
class Caller {
 public:
  explicit Caller(const std::string& description) : script_(description.size() / sizeof(Handshake)) {
    if (!script_.empty()) std::memcpy(script_.data(), description.data(), description.size());
  }

  std::vector<Handshake>& pending() { return pending_; }

  // Whether it entered another call.
  bool advance() {
    if (!pending_.empty() || next_ == script_.size()) return false;
    for (const int32_t call = script_[next_].call; next_ < script_.size() && script_[next_].call == call; ++next_) {
      pending_.push_back(script_[next_]);
    }
    return true;
  }

 private:
  std::vector<Handshake> script_;
  size_t next_ = 0;
  std::vector<Handshake> pending_;
};

}  // namespace

std::string describe_traffic(const Program& program) {
  std::vector<Handshake> script;
  int32_t call = 0;
  const auto describe = [&](const Instruction& instruction) {
    const auto add = [&](uint64_t signature, int peer, bool sends) {
      script.push_back({signature, call, peer, instruction.node, sends ? 1 : 0});
    };
    if (const auto* exchange = std::get_if<Exchange>(&instruction.work)) {
      for (const auto& [peer, data] : exchange->sends) add(data.bytes, peer, true);
      for (const auto& [peer, data] : exchange->receives) add(data.bytes, peer, false);
      ++call;
    } else if (const auto* collect = std::get_if<Collect>(&instruction.work)) {
      // Every member reports to the first, which then releases them.
      const std::vector<int>& members = program.groups.at(collect->group);
      const uint64_t signature = signature_of(*collect, members);
      for (const bool reports : {true, false}) {
        if (program.rank != members[0]) add(signature, members[0], reports);
        for (size_t index = 1; program.rank == members[0] && index < members.size(); ++index) {
          add(signature, members[index], !reports);
        }
        ++call;
      }
    }
  };
  for (const Segment& segment : program.segments) {
    for (int round = 0; round < segment.repeats; ++round) std::ranges::for_each(segment.instructions, describe);
  }
  return {reinterpret_cast<const char*>(script.data()), script.size() * sizeof(Handshake)};
}

void verify_traffic(std::span<const std::string> descriptions) {
  std::vector<Caller> callers(descriptions.begin(), descriptions.end());
  std::deque<int> unblocked;
  for (int rank = 0; rank < std::ssize(callers); ++rank) unblocked.push_back(rank);

  for (; !unblocked.empty(); unblocked.pop_front()) {
    const int rank = unblocked.front();
    while (callers[rank].advance()) {
      std::erase_if(callers[rank].pending(), [&](const Handshake& mine) {
        ensure(mine.peer != rank, "rank {} sends to itself", rank);
        std::vector<Handshake>& theirs = callers.at(mine.peer).pending();
        const auto match = std::ranges::find_if(
            theirs, [&](const Handshake& other) { return other.peer == rank && other.sends != mine.sends; });
        if (match == theirs.end()) return false;
        ensure(match->signature == mine.signature, "node {} on rank {} meets node {} on rank {}, and they differ",
               mine.node, rank, match->node, mine.peer);
        theirs.erase(match);
        if (theirs.empty()) unblocked.push_back(mine.peer);
        return true;
      });
    }
  }
  for (int rank = 0; rank < std::ssize(callers); ++rank) {
    if (callers[rank].pending().empty()) continue;
    const Handshake& stuck = callers[rank].pending()[0];
    fail_internal("the ranks would deadlock: at node {}, rank {} waits for rank {}", stuck.node, rank, stuck.peer);
  }
}

}  // namespace redco
