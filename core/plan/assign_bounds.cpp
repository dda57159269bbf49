// Bounds on an assignment, from a relaxed problem: like blocks may mix their options in any proportions, switches are
// free, and where the cuts are open a stage may take any layers, each with the options of every kind of layer.
#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

#include "core/plan/assign.h"

namespace redco {
namespace {

// A stage as a fractional knapsack: each block starts at its leanest, and spare memory buys the best savings first.
class RelaxedStage {
 public:
  explicit RelaxedStage(const StageRoom& room) : room_(room) {}

  // With `closes`, they are charged as the stage's last block.
  void add_fixed(const std::vector<Option>& options, int count, bool closes) { add(options, count, closes, false); }

  // The layers, of which the stage holds as many as each question says.
  void set_dealt(const std::vector<Option>& options) { add(options, 1, false, true); }

  double excess_bytes(int dealt) const {
    return fixed_.bytes + dealt * dealt_.bytes - static_cast<double>(room_.limit_bytes);
  }

  double seconds(int dealt) const {
    double spare = -excess_bytes(dealt);
    if (spare < 0) return kInfinity;
    double seconds = fixed_.seconds + dealt * dealt_.seconds;
    for (const Trade& trade : trades_) {
      const double bytes = std::min(spare, trade.bytes * (trade.is_dealt ? dealt : 1));
      seconds -= bytes * trade.seconds_per_byte;
      spare -= bytes;
    }
    return seconds;
  }

 private:
  struct Cost {
    double bytes = 0;
    double seconds = 0;
  };

  // An edge of the lower convex hull of some blocks' options.
  struct Trade {
    double bytes = 0;
    double seconds_per_byte = 0;
    bool is_dealt = false;
  };

  static double saving(const Cost& from, const Cost& to) {
    return (from.seconds - to.seconds) / (to.bytes - from.bytes);
  }

  void add(const std::vector<Option>& options, int count, bool closes, bool is_dealt) {
    std::vector<Cost> costs;
    costs.reserve(options.size());
    for (const Option& option : options) {
      const int64_t bytes = room_.bytes_of(option) + (closes ? option.closing_bytes : 0);
      costs.push_back({count * static_cast<double>(bytes), count * option.seconds});
    }
    std::ranges::sort(costs, [](const Cost& a, const Cost& b) {
      return a.bytes != b.bytes ? a.bytes < b.bytes : a.seconds < b.seconds;
    });
    std::vector<Cost> hull;
    for (const Cost& cost : costs) {
      if (!hull.empty() && cost.seconds >= hull.back().seconds) continue;
      while (hull.size() > 1 && saving(hull.end()[-2], hull.back()) <= saving(hull.back(), cost)) hull.pop_back();
      hull.push_back(cost);
    }
    Cost& base = is_dealt ? dealt_ : fixed_;
    base = {base.bytes + hull[0].bytes, base.seconds + hull[0].seconds};
    for (size_t index = 1; index < hull.size(); ++index) {
      const Trade trade{hull[index].bytes - hull[index - 1].bytes, saving(hull[index - 1], hull[index]), is_dealt};
      trades_.insert(
          std::ranges::upper_bound(trades_, trade.seconds_per_byte, std::greater{}, &Trade::seconds_per_byte), trade);
    }
  }

  StageRoom room_;
  Cost fixed_;
  Cost dealt_;
  std::vector<Trade> trades_;  // the best first
};

using Burden = double (RelaxedStage::*)(int dealt) const;

double largest_burden_under_cuts(const AssignmentProblem& problem, const std::vector<int>& first_blocks,
                                 Burden burden) {
  const std::vector<std::vector<int>> stage_blocks =
      blocks_of_stages(first_blocks, static_cast<int>(problem.blocks.size()), static_cast<int>(problem.stages.size()));
  double largest = -kInfinity;
  for (size_t index = 0; index < stage_blocks.size(); ++index) {
    const std::vector<int>& blocks = stage_blocks[index];
    RelaxedStage stage(problem.stages[index]);
    std::vector<int> counts(problem.kinds.size());
    for (size_t at = 0; at + 1 < blocks.size(); ++at) ++counts[problem.blocks[blocks[at]]];
    for (size_t kind = 0; kind < counts.size(); ++kind) {
      if (counts[kind] > 0) stage.add_fixed(problem.kinds[kind].options, counts[kind], /*closes=*/false);
    }
    if (!blocks.empty()) stage.add_fixed(problem.kinds[problem.blocks[blocks.back()]].options, 1, /*closes=*/true);
    largest = std::max(largest, (stage.*burden)(0));
  }
  return largest;
}

// Deals the layers out one by one, each to the stage that it burdens least, which makes the largest burden least.
double burden_of_dealing(const AssignmentProblem& problem, const std::vector<Option>& layer_options, int layers,
                         Burden burden) {
  std::vector<RelaxedStage> stages(problem.stages.begin(), problem.stages.end());
  stages.front().add_fixed(problem.kinds[problem.blocks.front()].options, 1, /*closes=*/false);
  stages.back().add_fixed(problem.kinds[problem.blocks.back()].options, 1, /*closes=*/true);
  using Bid = std::tuple<double, size_t, int>;  // a stage's burden with so many layers
  std::priority_queue<Bid, std::vector<Bid>, std::greater<>> bids;
  double largest = -kInfinity;
  for (size_t index = 0; index < stages.size(); ++index) {
    if (layers > 0) stages[index].set_dealt(layer_options);
    largest = std::max(largest, (stages[index].*burden)(0));
    bids.emplace((stages[index].*burden)(1), index, 1);
  }
  for (int dealt = 0; dealt < layers && largest < kInfinity; ++dealt) {
    const auto [load, index, count] = bids.top();
    bids.pop();
    largest = std::max(largest, load);
    bids.emplace((stages[index].*burden)(count + 1), index, count + 1);
  }
  return largest;
}

double least_burden(const AssignmentProblem& problem, Burden burden) {
  if (std::ranges::any_of(problem.kinds, [](const BlockKind& kind) { return kind.options.empty(); })) return kInfinity;
  if (!problem.fixed_first_blocks.empty())
    return largest_burden_under_cuts(problem, problem.fixed_first_blocks, burden);
  if (problem.stages.size() == 1) return largest_burden_under_cuts(problem, {0}, burden);

  std::vector<int> counts(problem.kinds.size());
  for (size_t block = 1; block + 1 < problem.blocks.size(); ++block)
    counts[problem.blocks[block]] += problem.kinds[problem.blocks[block]].is_layer ? 1 : 0;
  // A few light layers, such as the dense ones before a mixture's, would lend their options to all. So it also tries
  // without the kind that has the fewest, and then without the next.
  double largest = -kInfinity;
  for (int layers = std::reduce(counts.begin(), counts.end()), all = layers;;) {
    std::vector<Option> options;
    for (size_t kind = 0; kind < counts.size(); ++kind) {
      const std::vector<Option>& own = problem.kinds[kind].options;
      if (counts[kind] > 0) options.insert(options.end(), own.begin(), own.end());
    }
    largest = std::max(largest, burden_of_dealing(problem, options, layers, burden));
    int& fewest = *std::ranges::min_element(counts, {}, [&](int count) { return count > 0 ? count : all + 1; });
    layers -= std::exchange(fewest, 0);
    if (2 * layers <= all) return largest;
  }
}

}  // namespace

double least_seconds(const AssignmentProblem& problem) {
  constexpr double kRoundingAllowance = 1 - 1e-9;
  return kRoundingAllowance * least_burden(problem, &RelaxedStage::seconds);
}

int64_t least_excess_bytes(const AssignmentProblem& problem) {
  constexpr double kBeyondAnyMemory = 1e18;
  return static_cast<int64_t>(std::min(kBeyondAnyMemory, least_burden(problem, &RelaxedStage::excess_bytes)));
}

}  // namespace redco
