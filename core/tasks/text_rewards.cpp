#include "core/tasks/text_rewards.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/spec/yaml.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

const std::string& column_read_by(const RewardSpec& reward) {
  return reward.match.empty() ? reward.number : reward.match;
}

std::optional<double> number_of_cell(const Datum& cell) {
  if (const auto* whole = cell.as<int64_t>()) return static_cast<double>(*whole);
  if (const auto* real = cell.as<double>()) return *real;
  return cell.as<std::string>() == nullptr ? std::nullopt : last_number(*cell.as<std::string>());
}

}  // namespace

std::optional<double> last_number(std::string_view text) {
  // A hyphen after a word or a bracket is no sign.
  static const Pattern number(
      R"((?:(?<![\w)])-)?(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+|/[0-9]+)?|(?<![\w.])\.[0-9]+))");
  std::string digits(number.find_last(text).value_or(""));
  std::erase(digits, ',');
  const size_t slash = digits.find('/');
  const std::optional<double> value = parse_number(digits.substr(0, slash));
  if (!value || slash == std::string::npos) return value;
  return *value / parse_number(digits.substr(slash + 1)).value_or(NAN);
}

void check_reward_column(const RewardSpec& reward, const Datum::Map& record, const FilePlace& place) {
  const std::string& name = column_read_by(reward);
  if (name.empty()) return;
  const auto column = std::ranges::find(record, name, &Datum::Member::name);
  if (column == record.end() || column->datum.is_null()) {
    std::vector<std::string> names;
    for (const Datum::Member& each : record) add_once(fmt::format("'{:.40}'", each.name), names, 20);
    fail_at(place, fmt::format("the reward compares answers with '{}', which this record lacks; its columns are {}",
                               name, join(names, ", ")));
  }
  if (!reward.number.empty() && !number_of_cell(column->datum))
    fail_at(place, fmt::format("'{}' has no number for the reward to compare with; mend or remove this record", name));
  if (!reward.match.empty() && strip_white_space(text_in(*column, place)).empty())
    fail_at(place,
            fmt::format("'{}' is empty, so the reward would go to an empty answer; fill it in, or remove this record",
                        name));
}

TextReward::TextReward(RewardSpec spec, std::string_view where) : spec_(std::move(spec)) {
  if (!spec_.pattern.empty()) pattern_.emplace(spec_.pattern, where);
}

double TextReward::operator()(const Datum::Map& record, std::string_view answer) const {
  const std::optional<std::string_view> text = pattern_ ? pattern_->find_last(answer) : answer;
  if (!text || column_read_by(spec_).empty()) return text ? 1 : 0;
  const Datum::Member& column = *std::ranges::find(record, column_read_by(spec_), &Datum::Member::name);
  if (!spec_.match.empty()) return strip_white_space(*text) == strip_white_space(text_in(column, {})) ? 1 : 0;
  const double right = number_of_cell(column.datum).value_or(NAN);
  return std::abs(last_number(*text).value_or(NAN) - right) <= 1e-12 * std::abs(right) ? 1 : 0;
}

}  // namespace redco
