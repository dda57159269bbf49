#include "core/schedule/arena.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

namespace redco {
namespace {

// Sorted, and merged where they touch, which keeps the list short.
class Occupied {
 public:
  // Returns whether anything changed.
  bool add(Range range) {
    const auto first =
        std::ranges::partition_point(ranges_, [&](const Range& each) { return each.end() < range.begin; });
    if (first == ranges_.end() || range.end() < first->begin) {
      ranges_.insert(first, range);
      return true;
    }
    if (first->begin <= range.begin && range.end() <= first->end()) return false;
    auto last = first + 1;
    while (last != ranges_.end() && last->begin <= range.end()) ++last;
    const int64_t begin = std::min(range.begin, first->begin);
    *first = {begin, std::max(range.end(), last[-1].end()) - begin};
    ranges_.erase(first + 1, last);
    return true;
  }

  std::span<const Range> ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

// A segment tree over time, with node n's children at 2n and 2n + 1. A node knows what is occupied throughout its span,
// and what is at any moment of it.
class Calendar {
 public:
  explicit Calendar(int64_t duration) : leaves_(std::bit_ceil(static_cast<uint64_t>(duration))), nodes_(2 * leaves_) {}

  // Returns the offset.
  int64_t book(int64_t bytes, const std::vector<Range>& lifetimes) {
    covered_.clear();
    obstacles_.clear();
    for (const Range& life : lifetimes) find_obstacles(life);
    const int64_t offset = find_gap(bytes);
    for (size_t node : covered_) {
      nodes_[node].throughout.add({offset, bytes});
      // What a node has at any time, its ancestors have too.
      while (node > 0 && nodes_[node].at_any_time.add({offset, bytes})) node /= 2;
    }
    return offset;
  }

 private:
  struct Node {
    Occupied throughout;
    Occupied at_any_time;
  };

  // The offset only rises, so each obstacle drops the ranges that it has passed.
  int64_t find_gap(int64_t bytes) {
    int64_t offset = 0;
    for (size_t next = 0, agreeing = 0; agreeing < obstacles_.size(); ++next) {
      if (next >= obstacles_.size()) next = 0;
      std::span<const Range>& ahead = obstacles_[next];
      if (ahead.front().begin >= offset + bytes) {
        ++agreeing;
        continue;
      }
      const int64_t before = offset;
      const auto is_passed = [&](const Range& each) { return each.end() <= offset; };
      auto at = is_passed(ahead.front()) ? std::ranges::partition_point(ahead, is_passed) : ahead.begin();
      for (; at != ahead.end() && at->begin < offset + bytes; ++at) offset = at->end();
      ahead = {at, ahead.end()};
      agreeing = offset == before ? agreeing + 1 : 1;
      if (!ahead.empty()) continue;
      obstacles_.erase(obstacles_.begin() + next--);
      --agreeing;
    }
    return offset;
  }

  void find_obstacles(Range life) {
    const auto consider = [&](const Occupied& occupied) {
      if (!occupied.ranges().empty()) obstacles_.push_back(occupied.ranges());
    };
    for (size_t begin = leaves_ + life.begin, end = leaves_ + life.end(); begin < end; begin /= 2, end /= 2) {
      if (begin % 2 == 1) consider(nodes_[covered_.emplace_back(begin++)].at_any_time);
      if (end % 2 == 1) consider(nodes_[covered_.emplace_back(--end)].at_any_time);
    }
    // The ancestors of the covered nodes all lie above the two ends.
    for (size_t first = leaves_ + life.begin, last = leaves_ + life.end() - 1; first > 0; first /= 2, last /= 2) {
      consider(nodes_[first].throughout);
      if (last != first) consider(nodes_[last].throughout);
    }
  }

  size_t leaves_;
  std::vector<Node> nodes_;
  std::vector<size_t> covered_;
  std::vector<std::span<const Range>> obstacles_;
};

}  // namespace

std::vector<int64_t> pack_arena(const std::vector<Allocation>& allocations) {
  int64_t duration = 1;
  for (const Allocation& allocation : allocations) {
    for (const Range& life : allocation.lifetimes) duration = std::max(duration, life.end());
  }
  // Two lives overlap only if both span a moment at which one more has begun and the next thing is an end.
  std::vector<bool> begins(duration + 1);
  std::vector<bool> ends(duration + 1);
  for (const Allocation& allocation : allocations) {
    for (const Range& life : allocation.lifetimes) {
      if (life.size > 0) begins[life.begin] = ends[life.end()] = true;
    }
  }
  std::vector<int64_t> crests_before(duration + 1);
  bool is_rising = false;
  for (int64_t time = 0, crests = 0; time <= duration; ++time) {
    if (ends[time] && std::exchange(is_rising, false)) ++crests;
    is_rising = is_rising || begins[time];
    crests_before[time] = crests;
  }

  std::vector<size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t index) { return allocations[index].bytes == 0; });
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return allocations[index].bytes; });

  Calendar calendar(crests_before.back() + 1);
  std::vector<int64_t> offsets(allocations.size());
  std::vector<Range> lifetimes;
  for (const size_t index : order) {
    lifetimes.clear();
    for (const Range& life : allocations[index].lifetimes) {
      if (life.size == 0) continue;
      lifetimes.push_back({crests_before[life.begin], crests_before[life.end()] - crests_before[life.begin]});
    }
    offsets[index] = calendar.book(allocations[index].bytes, lifetimes);
  }
  return offsets;
}

}  // namespace redco
