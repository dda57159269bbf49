#include "core/workload/prediction_shapes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

// Some records, all padded to the longest of them.
struct LengthGroup {
  int64_t records = 0;
  int64_t length = 0;

  int64_t batches(int64_t most_rows) const { return ceil_div(records, most_rows); }
  int64_t rows(int64_t most_rows) const { return ceil_div(records, batches(most_rows)); }

  // In tokens. A pass over few of them is bound by reading the weights.
  double work(int64_t most_rows, int64_t new_tokens) const {
    constexpr int64_t kTokensOfPass = 16;
    return static_cast<double>(batches(most_rows) *
                               (rows(most_rows) * (length + new_tokens) + (1 + new_tokens) * kTokensOfPass));
  }
};

// Each has programs to compile, so it must save this share of the work.
constexpr double kLeastSavingOfGroup = 0.03;

}  // namespace

// The cheapest way to cut the sorted lengths into groups, by dynamic programming over a few places to cut.
std::vector<PredictionShape> choose_prediction_shapes(std::vector<int64_t> lengths, BatchShape largest,
                                                      int64_t new_tokens) {
  std::ranges::sort(lengths);
  std::vector<int64_t> ends{0};
  while (ends.back() < std::ssize(lengths)) {
    const int64_t shortest = lengths[ends.back()];
    ends.push_back(std::ranges::upper_bound(lengths, shortest + shortest / 16) - lengths.begin());
  }
  const auto group = [&](size_t from, size_t to) { return LengthGroup{ends[to] - ends[from], lengths[ends[to] - 1]}; };
  const auto tokens = std::reduce(lengths.begin(), lengths.end()) + std::ssize(lengths) * new_tokens;
  const double penalty = kLeastSavingOfGroup * static_cast<double>(tokens);
  std::vector<std::pair<double, size_t>> best(ends.size(), {INFINITY, 0});  // the work so far, and the last cut
  best[0].first = 0;
  for (size_t to = 1; to < ends.size(); ++to) {
    for (size_t from = 0; from < to; ++from)
      best[to] =
          std::min(best[to], {best[from].first + penalty + group(from, to).work(largest.rows, new_tokens), from});
  }

  std::vector<LengthGroup> groups;
  int64_t batches = 0;
  for (size_t to = ends.size() - 1; to > 0; to = best[to].second)
    batches += groups.emplace_back(group(best[to].second, to)).batches(largest.rows);
  std::ranges::stable_sort(groups, std::greater{},
                           [&](const LengthGroup& each) { return each.work(largest.rows, new_tokens); });
  std::vector<PredictionShape> shapes;
  for (const LengthGroup& each : groups) {
    shapes.push_back({largest, static_cast<double>(each.batches(largest.rows)) / static_cast<double>(batches)});
    shapes.back().shape.rows = each.rows(largest.rows);
    shapes.back().shape.length = each.length;
  }
  return shapes;
}

size_t shape_for_length(std::span<const PredictionShape> shapes, int64_t length) {
  const auto found = std::ranges::min_element(shapes, {}, [&](const PredictionShape& each) {
    return std::pair(each.shape.length < length, each.shape.length);
  });
  ensure(found->shape.length >= length, "no shape holds a record of {} tokens", length);
  return found - shapes.begin();
}

}  // namespace redco
