#include "core/tasks/text_rewards.h"

#include <gtest/gtest.h>

namespace redco {
namespace {

TEST(LastNumber, IsReadAsPeopleWriteIt) {
  constexpr std::pair<std::string_view, double> kCases[]{
      {"3 + 4 = 7.", 7}, {"#### 1,234", 1234}, {"1,2,3", 3},     {"It costs $18.50", 18.5}, {"x = -3", -3},
      {"10-4", 4},       {"(2)-4", 4},         {"about .5", .5}, {"\\boxed{3/4}", .75},     {"12,3456", 3456}};
  for (const auto& [text, number] : kCases) EXPECT_EQ(last_number(text), number) << text;
  EXPECT_EQ(last_number("none - at all."), std::nullopt);
}

}  // namespace
}  // namespace redco
