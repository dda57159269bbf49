#include "core/schedule/arena.h"

#include <algorithm>
#include <bit>
#include <numeric>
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

  int64_t first_gap(int64_t from, int64_t bytes) const {
    auto next = std::ranges::partition_point(ranges_, [&](const Range& each) { return each.end() <= from; });
    for (; next != ranges_.end() && next->begin < from + bytes; ++next) from = next->end();
    return from;
  }

  bool empty() const { return ranges_.empty(); }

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
    int64_t offset = 0;
    for (size_t next = 0, agreeing = 0; agreeing < obstacles_.size(); next = (next + 1) % obstacles_.size()) {
      const int64_t gap = obstacles_[next]->first_gap(offset, bytes);
      agreeing = gap == std::exchange(offset, gap) ? agreeing + 1 : 1;
    }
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

  void find_obstacles(Range life) {
    const auto consider = [&](const Occupied& occupied) {
      if (!occupied.empty()) obstacles_.push_back(&occupied);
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
  std::vector<const Occupied*> obstacles_;
};

}  // namespace

std::vector<int64_t> pack_arena(const std::vector<Allocation>& allocations) {
  int64_t duration = 1;
  for (const Allocation& allocation : allocations) {
    for (const Range& life : allocation.lifetimes) duration = std::max(duration, life.end());
  }
  // Two lives overlap only if one begins within the other, so only the moments at which some life begins matter.
  std::vector<int64_t> beginnings_before(duration + 1);
  for (const Allocation& allocation : allocations) {
    for (const Range& life : allocation.lifetimes) beginnings_before[std::min(duration, life.begin + 1)] = 1;
  }
  std::partial_sum(beginnings_before.begin(), beginnings_before.end(), beginnings_before.begin());

  std::vector<size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return allocations[index].bytes; });

  Calendar calendar(beginnings_before.back() + 1);
  std::vector<int64_t> offsets(allocations.size());
  std::vector<Range> lifetimes;
  for (const size_t index : order) {
    if (allocations[index].bytes == 0) break;
    lifetimes.clear();
    for (const Range& life : allocations[index].lifetimes) {
      if (life.size == 0) continue;
      lifetimes.push_back(
          {beginnings_before[life.begin], beginnings_before[life.end()] - beginnings_before[life.begin]});
    }
    offsets[index] = calendar.book(allocations[index].bytes, lifetimes);
  }
  return offsets;
}

}  // namespace redco
