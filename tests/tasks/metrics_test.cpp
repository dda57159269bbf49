// The long numbers are those of rouge_score 0.1.2 and scikit-learn.
#include "core/tasks/metrics.h"

#include <gtest/gtest.h>

namespace redco {
namespace {

using Ids = std::vector<int32_t>;

TEST(RougeL, EqualsRougeScoreOnAscii) {
  EXPECT_DOUBLE_EQ(rouge_l("The quick brown dog jumps on the log.", "The quick brown fox jumps over the lazy dog"),
                   0.5882352941176471);
  EXPECT_DOUBLE_EQ(rouge_l("It's 3.50_dollars,\nU.S.-made!", "it s 3 dollars in the US; made"), 0.625);
  EXPECT_DOUBLE_EQ(rouge_l("a b a b c a", "b a c b a a b"), 0.6153846153846153);
  EXPECT_DOUBLE_EQ(rouge_l("cats running", "cat runs"), 0.0);
  EXPECT_DOUBLE_EQ(rouge_l("", "a"), 0);
  EXPECT_DOUBLE_EQ(rouge_l("?!", "?!"), 0);
  EXPECT_DOUBLE_EQ(rouge_l("Same  words.", "same WORDS"), 1.0);
}

TEST(MacroF1, EqualsScikitLearn) {
  EXPECT_DOUBLE_EQ(macro_f1(Ids{0, 2, 1, 0, 0, 1}, Ids{0, 1, 2, 0, 1, 2}), 0.26666666666666666);
  EXPECT_DOUBLE_EQ(macro_f1(Ids{7, 7, 3, 9, 3, 3, 7}, Ids{7, 3, 3, 76, 3, 7, 7}), 0.3333333333333333);
  EXPECT_DOUBLE_EQ(macro_f1(Ids{1, 1}, Ids{1, 1}), 1.0);
  EXPECT_DOUBLE_EQ(macro_f1(Ids{0, 0}, Ids{1, 1}), 0.0);
}

TEST(MacroF1, OfNothingIsZero) { EXPECT_EQ(macro_f1({}, {}), 0); }

TEST(RougeL, CountsTheWordsOfOtherScripts) {
  EXPECT_DOUBLE_EQ(rouge_l("Привет, МИР — «да»", "привет мир нет да"), 6.0 / 7);
  EXPECT_DOUBLE_EQ(rouge_l("für", "f r"), 0);
  EXPECT_DOUBLE_EQ(rouge_l("हिन्दी भाषा", "हिन्दी"), 2.0 / 3);
  EXPECT_DOUBLE_EQ(rouge_l("我爱GPU猫。", "我爱狗"), 4.0 / 7);
  EXPECT_DOUBLE_EQ(rouge_l("one\xff two", "one two"), 1);
}

TEST(RougeL, TakesTokenIds) { EXPECT_DOUBLE_EQ(rouge_l(Ids{5, 6, 7, 9}, Ids{6, 5, 9}), 4.0 / 7); }

}  // namespace
}  // namespace redco
