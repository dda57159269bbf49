// The rewards that are built in. Each is 1 if an answer's text passes a test, and otherwise 0.
#pragma once

#include "core/spec/spec.h"
#include "core/text/cells.h"
#include "core/text/tokenizer/pattern.h"

namespace redco {

// The last one in the text. It may have a sign, commas between its thousands, and decimals or a denominator.
std::optional<double> last_number(std::string_view text);

// Refuses a record that lacks what the reward compares with.
void check_reward_column(const RewardSpec& reward, const Datum::Map& record, const FilePlace& place);

class TextReward {
 public:
  // `where` opens the error about a wrong pattern.
  TextReward(RewardSpec spec, std::string_view where);

  // For a record that has been checked.
  double operator()(const Datum::Map& record, std::string_view answer) const;

 private:
  RewardSpec spec_;
  std::optional<Pattern> pattern_;
};

}  // namespace redco
