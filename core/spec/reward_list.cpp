#include "core/spec/reward_list.h"

#include <algorithm>
#include <cctype>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/run_values.h"

namespace redco::form {
namespace {

std::string read_reward_name(const Setting& setting) {
  std::string name = Text::read(setting);
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  if (!std::ranges::all_of(name, is_plain)) refuse_value(setting, "a word of letters, digits, - and _");
  return name;
}

void read_reward_option(const YamlNode& option, const Path& folder, RewardSpec& reward) {
  const Setting setting{"reward." + option.key, option, folder};
  if (option.key == "name") reward.name = read_reward_name(setting);
  if (option.key == "pattern") reward.pattern = Prose::read(setting);
  if (option.key == "match") reward.match = Text::read(setting);
  if (option.key == "number") reward.number = Text::read(setting);
  if (option.key == "model") reward.model = Source{}.read(setting);
  if (option.key == "revision") reward.revision = Text::read(setting);
  if (option.key == "command") reward.command = Prose::read(setting);
  if (option.key == "folder") reward.folder = OnePath::read(setting);
  if (option.key == "timeout") reward.timeout_seconds = Time::read(setting);
  if (option.key != "weight") return;
  if (!parse_number(option.text)) refuse_value(setting, "a number");
  reward.weight = parse_number(option.text).value_or(1);
}

// The option that says what it is.
std::string kind_of_reward(const YamlNode& item) {
  const auto has = [&](std::string_view key) { return std::ranges::count(item.children, key, &YamlNode::key) > 0; };
  std::vector<std::string> kinds;
  std::ranges::copy_if(std::array{"match", "number", "model", "command"}, std::back_inserter(kinds), has);
  if (has("pattern") && !has("match") && !has("number")) kinds.emplace_back("pattern");
  if (kinds.size() != 1) {
    fail_input("{}: a reward is one of match, number, pattern, model and command, as in reward: {{match: answer}}{}",
               item.where, kinds.empty() ? "" : "; to add several up, write a list");
  }
  for (const auto& [key, kind] : {std::pair{"revision", "model"}, {"folder", "command"}, {"timeout", "command"}}) {
    if (has(key) && kinds[0] != kind)
      fail_input("{}: '{}' is for a reward that is a {}; remove it", item.where, key, kind);
  }
  return kinds[0];
}

RewardSpec read_reward(const YamlNode& item, const Path& folder, const std::vector<std::string>& options) {
  if (item.kind == YamlNode::Kind::scalar) return {.name = "model", .model = Source{}.read({"reward", item, folder})};
  if (item.kind != YamlNode::Kind::map)
    refuse_value({"reward", item}, "a map such as {match: answer}, or a list of them");
  RewardSpec reward;
  for (const YamlNode& option : item.children) {
    if (std::ranges::count(options, option.key) == 0)
      fail_input("{}: a reward has no option '{}'; it takes {}", option.where, option.key, join(options, ", "));
    read_reward_option(option, folder, reward);
  }
  const std::string kind = kind_of_reward(item);
  if (reward.name.empty()) reward.name = kind;
  if (kind == "command" && reward.folder.empty()) reward.folder = folder;
  return reward;
}

}  // namespace

std::vector<RewardSpec> Rewards::read(const Setting& setting) const {
  const bool is_list = setting.value.kind == YamlNode::Kind::list && !setting.value.children.empty();
  std::vector<RewardSpec> rewards;
  for (const YamlNode& item : is_list ? std::span(setting.value.children) : std::span(&setting.value, 1)) {
    RewardSpec reward = read_reward(item, setting.folder, words);
    while (std::ranges::count(rewards, reward.name, &RewardSpec::name) > 0)
      reward.name += fmt::format("_{}", rewards.size() + 1);
    rewards.push_back(std::move(reward));
  }
  return rewards;
}

std::string Rewards::write(const std::vector<RewardSpec>& rewards) {
  std::string lines;
  for (const RewardSpec& reward : rewards) {
    lines += fmt::format("\n- name: {}\n  weight: {}", yaml_string(reward.name), Number::write(reward.weight));
    const auto add = [&](std::string_view option, const std::string& text) {
      if (!text.empty()) lines += fmt::format("\n  {}: {}", option, yaml_string(text));
    };
    add("pattern", reward.pattern);
    add("match", reward.match);
    add("number", reward.number);
    add("model", reward.model);
    add("revision", reward.revision.value_or(""));
    add("command", reward.command);
    add("folder", reward.folder);
    add("timeout", reward.command.empty() ? "" : Time::write(reward.timeout_seconds));
  }
  return lines;
}

}  // namespace redco::form
