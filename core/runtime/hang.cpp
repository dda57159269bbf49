#include "core/runtime/hang.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/base/units.h"

namespace redco {
namespace {

template <typename Ranks>
std::string list_ranks(const Ranks& ranks) {
  constexpr size_t kMostListed = 8;
  const std::vector<int> listed(ranks.begin(), std::next(ranks.begin(), std::min(ranks.size(), kMostListed)));
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(listed, ", "),
                     ranks.size() > kMostListed ? fmt::format(" and {} more", ranks.size() - kMostListed) : "");
}

std::string sentence_on(const RankStatus& status) {
  return fmt::format("\n       Rank {} on {} is {}.", status.rank, status.host, status.activity);
}

std::string describe_traffic(const Program& program, const Instruction& instruction) {
  if (const auto* collect = std::get_if<Collect>(&instruction.work)) {
    return fmt::format("{} of {} among {}", name_of(collect->kind), format_bytes(collect->bytes()),
                       list_ranks(program.groups[collect->group]));
  }
  const auto& exchange = std::get<Exchange>(instruction.work);
  std::set<int> peers;
  for (const auto* parts : {&exchange.sends, &exchange.receives}) {
    for (const Exchange::Part& part : *parts) peers.insert(part.peer);
  }
  return fmt::format("{} with {}", exchange.crosses_stages ? "send and receive" : "all_to_all", list_ranks(peers));
}

}  // namespace

std::optional<std::string> find_silent_rank(std::span<const RankStatus> ranks, double limit_seconds) {
  const auto silent = std::ranges::max_element(ranks, {}, &RankStatus::silent_seconds);
  if (silent == ranks.end() || silent->silent_seconds < limit_seconds) return std::nullopt;
  // Of the ranks that still answer, one that waits tells the most.
  const auto is_silent = [&](const RankStatus& status) { return status.silent_seconds > limit_seconds / 2; };
  const auto witness = std::ranges::min_element(ranks, {}, [&](const RankStatus& status) {
    return std::pair(is_silent(status), status.doing != Doing::waiting);
  });
  return fmt::format("rank {} on {} has not answered for {}: it is stopped, or its host or the link to it is down.{}",
                     silent->rank, silent->host, format_duration(silent->silent_seconds),
                     is_silent(*witness) ? "" : sentence_on(*witness));
}

std::optional<std::string> find_standstill(std::span<const RankStatus> ranks, double limit_seconds) {
  const auto is_still = [&](const RankStatus& status) {
    return status.doing != Doing::slow_work && status.still_seconds >= limit_seconds;
  };
  if (!std::ranges::all_of(ranks, is_still)) return std::nullopt;
  const auto stuck = std::ranges::find(ranks, Doing::computing, &RankStatus::doing);
  std::string message = fmt::format("no rank has got any further for {}: ", format_duration(limit_seconds));
  message += stuck == ranks.end()
                 ? "all wait for each other, so a link or a device has failed."
                 : fmt::format("rank {} on {} is stuck {}.", stuck->rank, stuck->host, stuck->activity);
  constexpr size_t kMostShown = 4;
  std::set<std::string_view> shown;
  for (const RankStatus& status : ranks) {
    if (status.doing == Doing::waiting && shown.size() < kMostShown && shown.insert(status.activity).second) {
      message += sentence_on(status);
    }
  }
  return message;
}

std::string describe_awaited(const Program& program, const Instruction* at) {
  // The latest collective or exchange so far: on any stream, on each stream, and before each event was recorded.
  const Instruction* last = nullptr;
  std::array<const Instruction*, kStreamCount> by_stream{};
  std::map<Event, const Instruction*> by_event;
  for (const Segment& segment : program.segments) {
    for (const Instruction& instruction : segment.instructions) {
      const Instruction*& on_stream = by_stream[static_cast<size_t>(instruction.stream)];
      const Instruction* awaited = nullptr;
      if (std::holds_alternative<Collect>(instruction.work) || std::holds_alternative<Exchange>(instruction.work)) {
        awaited = last = on_stream = &instruction;
      }
      if (const auto* record = std::get_if<Record>(&instruction.work)) by_event[record->event] = on_stream;
      if (const auto* wait = std::get_if<Wait>(&instruction.work)) awaited = by_event[wait->event];
      if (&instruction == at) return awaited == nullptr ? "" : describe_traffic(program, *awaited);
    }
  }
  return last == nullptr ? "" : "its queued work, up to " + describe_traffic(program, *last);
}

}  // namespace redco
