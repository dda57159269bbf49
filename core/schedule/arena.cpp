#include "core/schedule/arena.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace redco {
namespace {

// Sorted, and merged where they touch, which keeps the list short.
class Occupied {
 public:
  void add(Range range) {
    auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
    auto last = first;
    for (; last != ranges_.end() && last->begin <= range.end(); ++last) {
      const int64_t begin = std::min(range.begin, last->begin);
      range = {begin, std::max(range.end(), last->end()) - begin};
    }
    ranges_.insert(ranges_.erase(first, last), range);
  }

  int64_t first_gap(int64_t from, int64_t bytes) const {
    auto next = std::ranges::upper_bound(ranges_, from, {}, &Range::end);
    for (; next != ranges_.end() && next->begin < from + bytes; ++next) from = next->end();
    return from;
  }

  bool empty() const { return ranges_.empty(); }

 private:
  std::vector<Range> ranges_;
};

// A segment tree over time. A node knows what is occupied throughout its span, and what is at any moment of it.
class Calendar {
 public:
  explicit Calendar(int64_t duration) : leaves_(std::bit_ceil(static_cast<uint64_t>(duration))), nodes_(2 * leaves_) {}

  int64_t find_place(const Allocation& allocation) {
    std::vector<const Occupied*> obstacles;
    for_each_node(allocation, [&](const Node& node, bool is_covered) {
      const Occupied& occupied = is_covered ? node.at_any_time : node.throughout;
      if (!occupied.empty()) obstacles.push_back(&occupied);
    });
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (const Occupied* occupied : obstacles) offset = occupied->first_gap(offset, allocation.bytes);
    }
    return offset;
  }

  void book(const Allocation& allocation, int64_t offset) {
    for_each_node(allocation, [&](Node& node, bool is_covered) {
      node.at_any_time.add({offset, allocation.bytes});
      if (is_covered) node.throughout.add({offset, allocation.bytes});
    });
  }

 private:
  struct Node {
    Occupied throughout;
    Occupied at_any_time;
  };

  template <typename Visit>
  void for_each_node(const Allocation& allocation, const Visit& visit) {
    for (const Range& life : allocation.lifetimes) descend(1, {0, static_cast<int64_t>(leaves_)}, life, visit);
  }

  template <typename Visit>
  void descend(size_t node, Range span, Range life, const Visit& visit) {
    if (life.end() <= span.begin || span.end() <= life.begin) return;
    const bool is_covered = life.begin <= span.begin && span.end() <= life.end();
    visit(nodes_[node], is_covered);
    if (is_covered) return;
    descend(2 * node, {span.begin, span.size / 2}, life, visit);
    descend(2 * node + 1, {span.begin + span.size / 2, span.size / 2}, life, visit);
  }

  size_t leaves_;
  std::vector<Node> nodes_;
};

}  // namespace

std::vector<int64_t> pack_arena(const std::vector<Allocation>& allocations) {
  int64_t duration = 1;
  for (const Allocation& allocation : allocations) {
    for (const Range& life : allocation.lifetimes) duration = std::max(duration, life.end());
  }
  std::vector<size_t> order(allocations.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return allocations[index].bytes; });

  Calendar calendar(duration);
  std::vector<int64_t> offsets(allocations.size());
  for (const size_t index : order) {
    if (allocations[index].bytes == 0) break;
    offsets[index] = calendar.find_place(allocations[index]);
    calendar.book(allocations[index], offsets[index]);
  }
  return offsets;
}

}  // namespace redco
