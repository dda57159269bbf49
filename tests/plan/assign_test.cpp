// The dynamic programme and its bounds, against trying everything.
#include "core/plan/assign.h"

#include <gtest/gtest.h>

#include <random>

#include "core/base/units.h"
#include "core/plan/search.h"
#include "tests/harness/tiny_job.h"

namespace redco {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The estimate, straight from its definition.
double seconds_of(const AssignmentProblem& problem, const std::vector<int>& first_blocks,
                  const std::vector<int>& options) {
  const int stages = static_cast<int>(problem.turns_in_flight.size());
  double slowest = 0;
  for (int stage = 0; stage < stages; ++stage) {
    double seconds = 0;
    int64_t bytes = 0;
    const Option* last = nullptr;
    bool last_may_switch = true;
    for (int block = 0; block < std::ssize(problem.blocks); ++block) {
      if ((std::ranges::upper_bound(first_blocks, block) - first_blocks.begin() - 1) % stages != stage) continue;
      const BlockKind& kind = problem.kinds[problem.blocks[block]];
      const Option& option = kind.options[options[block]];
      if (last != nullptr && last->layout != option.layout) {
        seconds += kind.may_switch && last_may_switch ? problem.switch_seconds : kInfinity;
      }
      seconds += option.seconds;
      bytes += problem.bytes_of(option, stage);
      last = &option;
      last_may_switch = kind.may_switch;
    }
    if (last == nullptr) continue;
    slowest = std::max(slowest,
                       bytes + last->closing_bytes > problem.limit_bytes ? kInfinity : seconds + last->closing_seconds);
  }
  return slowest;
}

double try_all_options(const AssignmentProblem& problem, const std::vector<int>& first_blocks,
                       std::vector<int>& options) {
  if (options.size() == problem.blocks.size()) return seconds_of(problem, first_blocks, options);
  double best = kInfinity;
  for (int option = 0; option < std::ssize(problem.kinds[problem.blocks[options.size()]].options); ++option) {
    options.push_back(option);
    best = std::min(best, try_all_options(problem, first_blocks, options));
    options.pop_back();
  }
  return best;
}

double brute_force(const AssignmentProblem& problem, std::vector<int> first_blocks = {0}) {
  std::vector<int> options;
  if (!problem.fixed_first_blocks.empty()) return try_all_options(problem, problem.fixed_first_blocks, options);
  if (first_blocks.size() == problem.turns_in_flight.size()) return try_all_options(problem, first_blocks, options);
  double best = kInfinity;
  for (first_blocks.push_back(first_blocks.back() + 1); first_blocks.back() < std::ssize(problem.blocks);
       ++first_blocks.back()) {
    best = std::min(best, brute_force(problem, first_blocks));
  }
  return best;
}

AssignmentProblem draw_problem(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  AssignmentProblem problem{.switch_seconds = static_cast<double>(below(6)), .limit_bytes = 30 + below(120)};
  for (int kind = 0; kind < 4; ++kind) {
    BlockKind& added = problem.kinds.emplace_back(BlockKind{.may_switch = kind != 0});
    for (int option = below(3); option < 3; ++option) {
      added.options.push_back({below(2), 1.0 + below(20), below(20), below(8), 1.0 * below(3), below(10)});
    }
  }
  problem.blocks = {0};
  for (int layer = below(3); layer < 4; ++layer) problem.blocks.push_back(below(4) == 0 ? 2 : 1);
  problem.blocks.push_back(3);
  for (int in_flight = 1 + below(3); in_flight > 0; --in_flight) problem.turns_in_flight.push_back(in_flight);
  if (problem.turns_in_flight.size() == 2 && below(2) == 0) problem.fixed_first_blocks = {0, 1, 2, 3};
  return problem;
}

TEST(Assign, EqualsBruteForceAndRespectsItsBounds) {
  int solvable = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    const AssignmentProblem problem = draw_problem(seed);
    const double expected = brute_force(problem);
    const std::optional<Assignment> found = assign(problem);
    ASSERT_EQ(found ? found->seconds : kInfinity, expected);
    if (!found) continue;
    ++solvable;
    EXPECT_EQ(seconds_of(problem, found->first_blocks, found->options), expected);
    EXPECT_LE(least_seconds(problem), expected);
    EXPECT_LE(least_bytes(problem), problem.limit_bytes);
  }
  EXPECT_GT(solvable, 100);
  EXPECT_LT(solvable, 400);
}

TEST(Search, EqualsBruteForceOverItsWholeSpace) {
  const Graph step =
      step_of({.layers = 2, .head_dim = 64, .ffn = 1000, .shape = {4, 256}, .optimizer = OptimizerKind::adamw});
  const Cluster cluster = cpu_cluster(2, 1, kGiB);
  const SearchSpace space{2, {.sequence = false, .overlap = false}};
  Search search(step, cluster);
  const int64_t least = search.least_limit_bytes(space);
  for (const int64_t limit : {least + 4 * kMiB, least + 12 * kMiB, kGiB}) {
    double expected = kInfinity;
    for (const Outline& outline : list_outlines(step, space, cluster)) {
      AssignmentProblem problem = search.problem_of(outline, space.pins, limit);
      expected = std::min(expected, brute_force(problem));
    }
    EXPECT_NEAR(search.best(space, limit).value_or(Candidate{}).estimated_seconds, expected, 1e-12 * expected) << limit;
  }
}

}  // namespace
}  // namespace redco
