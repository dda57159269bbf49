#include "core/data/batching.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

namespace redco {
namespace {

using testing::ElementsAre;

std::vector<int64_t> rows_of_epoch(const BatchOrder& order, int64_t epoch) {
  std::vector<int64_t> rows;
  for (int64_t step = 1; step <= steps_per_epoch(order); ++step) {
    for (const int64_t row : rows_of_step(order, epoch * steps_per_epoch(order) + step)) rows.push_back(row);
  }
  return rows;
}

TEST(Batching, FileOrderEndsWithAShortBatch) {
  const BatchOrder order{.rows = 7, .global_batch_size = 3, .shuffle = false};
  EXPECT_THAT(rows_of_step(order, 2), ElementsAre(3, 4, 5));
  EXPECT_THAT(rows_of_step(order, 3), ElementsAre(6));
  EXPECT_THAT(rows_of_step(order, 4), ElementsAre(0, 1, 2));
  EXPECT_EQ(epoch_after(order, 3), 1.0);
  EXPECT_DOUBLE_EQ(epoch_after(order, 4), 4.0 / 3);
}

TEST(Batching, EveryRowComesOnceInAnEpoch) {
  for (const int64_t rows : {1, 2, 7, 255, 256, 257, 1025, 5000}) {
    std::vector<int64_t> seen = rows_of_epoch({.rows = rows, .global_batch_size = 8, .seed = 3}, 2);
    std::ranges::sort(seen);
    std::vector<int64_t> all(rows);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(seen, all);
  }
}

TEST(Batching, TheOrderDependsOnSeedAndEpochAlone) {
  const std::vector<int64_t> rows = rows_of_epoch({100, 8, true, 1}, 0);
  EXPECT_EQ(rows, rows_of_epoch({100, 3, true, 1}, 0));
  EXPECT_NE(rows, rows_of_epoch({100, 8, true, 2}, 0));
  EXPECT_NE(rows, rows_of_epoch({100, 8, true, 1}, 1));
}

TEST(Batching, AllOrdersOfAFewRowsAreEquallyLikely) {
  constexpr int kOrders = 24;
  constexpr int kExpected = 100;
  std::map<std::vector<int64_t>, int> counts;
  for (int step = 1; step <= kOrders * kExpected; ++step) ++counts[rows_of_step({4, 4, true, 42}, step)];
  ASSERT_EQ(counts.size(), kOrders);
  double chi_squared = 0;
  for (const auto& [rows, count] : counts) chi_squared += 1.0 * (count - kExpected) * (count - kExpected) / kExpected;
  EXPECT_LT(chi_squared, 49.7);  // the 99.9th percentile at 23 degrees of freedom
}

TEST(Batching, ShufflesMoreRowsThanMemoryCouldList) {
  const int64_t rows = int64_t{1} << 40;
  for (const int64_t row : rows_of_step({rows, 8, true, 1}, 1)) EXPECT_TRUE(row > 1'000'000 && row < rows);
}

TEST(Batching, RunLength) {
  const BatchOrder order{.rows = 10, .global_batch_size = 4};
  const auto steps = [&](const RunLength& length) { return total_steps(order, length, 100, nullptr); };
  EXPECT_EQ(steps({}), 3);
  EXPECT_EQ(steps({.num_train_epochs = 0.1}), 1);
  EXPECT_EQ(steps({.num_train_epochs = 2.5}), 8);
  EXPECT_EQ(steps({.num_train_epochs = 2, .max_steps = 50}), 50);
  EXPECT_EQ(steps({.max_tokens = 141}), 5);
  EXPECT_EQ(steps({.max_steps = 2, .max_tokens = 141}), 2);
  EXPECT_EQ(steps({.max_tokens = 100'000'000'000}), 3'000'000'000);
}

TEST(Batching, MaxTokensEndsAtTheFirstStepThatReachesIt) {
  const BatchOrder order{.rows = 7, .global_batch_size = 3, .seed = 5};
  const RowLength length = [](int64_t row) { return 2 + row; };
  int64_t seen = 0;
  for (int64_t step = 1; step <= 10; ++step) {
    EXPECT_EQ(total_steps(order, {.max_tokens = seen + 1}, 35, length), step);
    for (const int64_t row : rows_of_step(order, step)) seen += length(row);
    EXPECT_EQ(total_steps(order, {.max_tokens = seen}, 35, length), step);
  }
}

}  // namespace
}  // namespace redco
