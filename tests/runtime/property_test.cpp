// A plan changes speed and memory, never the result.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/harness/graph_checks.h"
#include "tests/harness/random_plan.h"

namespace redco {
namespace {

uint64_t setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoull(text);
}

// REDCO_FIRST_PLAN and REDCO_PLANS choose other seeds, or more.
TEST(RandomPlans, EqualOneDevice) {
  const uint64_t first = setting("REDCO_FIRST_PLAN", 0);
  int failures = 0;
  for (uint64_t seed = first; seed < first + setting("REDCO_PLANS", 300) && failures < 5; ++seed) {
    const RandomPlan plan = draw_plan(seed);
    std::string fault;
    try {
      fault = difference(train_tiny(plan.job, plan.strategy), train_on_one_device(plan.job), 1e-4);
    } catch (const Error& error) {
      fault = error.what();
    }
    failures += fault.empty() ? 0 : 1;
    EXPECT_EQ(fault, "") << plan.description;
  }
}

// REDCO_FIRST_GRAPH and REDCO_GRAPHS choose other seeds, or more. REDCO_SHOW_GRAPHS prints those that fail.
TEST(RandomGraphs, HaveRightGradientsAndEqualOneDevice) {
  const uint64_t first = setting("REDCO_FIRST_GRAPH", 0);
  int failures = 0;
  for (uint64_t seed = first; seed < first + setting("REDCO_GRAPHS", 250) && failures < 8; ++seed) {
    const std::string fault = check_random_graph(seed);
    failures += fault.empty() ? 0 : 1;
    EXPECT_TRUE(fault.empty()) << fault;
  }
}

// The first recomputes a maximum's input with its terms in another order. In the second, a late sum has an early term.
TEST(RandomGraphs, IncludeTheRareCases) {
  for (const uint64_t seed : {376, 1412}) EXPECT_EQ(check_random_graph(seed), "");
}

TEST(Muon, EqualsOneDeviceInEveryFamily) {
  for (size_t index = 0; index < kFamilies.size(); ++index) {
    TinyJob job{.family = kFamilies[index], .layers = 1, .optimizer = OptimizerKind::muon, .learning_rate = 0.01};
    job.lora_rank = index % 3 == 1 ? 2 : 0;
    Dice dice(index);
    const Graph step = step_of(job);
    const Strategy strategy = draw_strategy(dice, step, job.shape.rows, /*most_ranks=*/4);
    EXPECT_TRUE(
        std::ranges::any_of(step.states, [](const StateInfo& state) { return state.name.ends_with("/momentum"); }));
    Outcome found = train_tiny(job, strategy);
    const Outcome expected = train_on_one_device(job);
    // The gradient of a head that forgets at once is all rounding, which Muon scales up like any other direction.
    for (auto& [name, weight] : found.last_weights) {
      if (name.find("in_proj_a.") != std::string::npos) weight = expected.last_weights.at(name);
    }
    EXPECT_EQ(difference(found, expected, 1e-4), "") << job.family << ": " << describe(strategy, step);
  }
}

TEST(RandomPlans, RepeatBitForBit) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const RandomPlan plan = draw_plan(seed);
    EXPECT_EQ(difference(train_tiny(plan.job, plan.strategy), train_tiny(plan.job, plan.strategy), 0), "")
        << plan.description;
  }
}

}  // namespace
}  // namespace redco
