#include "core/spec/run_values.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {
namespace {

constexpr int64_t kMostHostRanks = 1024;

// Largest first, which is the order in which they are tried for writing.
constexpr std::array<std::pair<char, double>, 4> kSecondsByUnit{{{'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}}};

std::optional<double> parse_seconds(std::string_view text) {
  for (const auto& [unit, seconds] : kSecondsByUnit) {
    const double amount = text.ends_with(unit) ? parse_number(text.substr(0, text.size() - 1)).value_or(0) : 0;
    if (amount > 0 && std::isfinite(amount * seconds)) return amount * seconds;
  }
  return std::nullopt;
}

}  // namespace

std::optional<HostSpec> parse_host(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.@").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (name.empty() || name.starts_with('-') || !std::ranges::all_of(name, is_allowed)) return std::nullopt;
  if (name == text) return HostSpec{std::string(name)};
  const int64_t ranks = parse_integer(text.substr(name.size() + 1)).value_or(0);
  if (ranks < 1 || ranks > kMostHostRanks) return std::nullopt;
  return HostSpec{std::string(name), static_cast<int>(ranks)};
}

namespace form {

Interval StepsOrTime::read(const Setting& setting) {
  const std::string_view text = setting.value.text;
  if (const std::optional<double> seconds = parse_seconds(text)) return {.seconds = *seconds};
  const double steps = parse_number(text).value_or(0);
  if (steps > 0 && (steps < 1 || parse_integer(text))) return {.steps = steps};
  refuse_value(setting, "whole steps, a fraction below 1, or a time such as 90s, 15m or 2h");
}

std::string StepsOrTime::write(const Interval& value) {
  if (value.steps > 0) return Number::write(value.steps);
  for (const auto& [unit, seconds] : kSecondsByUnit) {
    if (std::fmod(value.seconds, seconds) == 0) return Number::write(value.seconds / seconds) + unit;
  }
  return Number::write(value.seconds) + "s";
}

double Time::read(const Setting& setting) {
  if (const std::optional<double> seconds = parse_seconds(setting.value.text)) return *seconds;
  refuse_value(setting, "a time with its unit, such as 90m, 12h or 3d");
}

HostsSpec Hosts::read(const Setting& setting) {
  if (setting.value.kind == YamlNode::Kind::scalar) return {.file = OnePath::read(setting)};
  if (setting.value.kind != YamlNode::Kind::list || setting.value.children.empty()) {
    refuse_value(setting, "a list of hosts, or a hostfile");
  }
  HostsSpec hosts;
  for (const YamlNode& item : setting.value.children) {
    const std::optional<HostSpec> host = parse_host(item.text);
    if (!host) refuse_value({setting.key, item}, "a list of names, or of names with their ranks as in gpu1:8");
    hosts.list.push_back(*host);
  }
  return hosts;
}

std::string Hosts::write(const HostsSpec& value) {
  if (value.list.empty()) return OnePath::write(value.file);
  std::vector<std::string> items;
  for (const auto& [name, ranks] : value.list) {
    items.push_back(yaml_string(ranks ? fmt::format("{}:{}", name, *ranks) : name));
  }
  return "[" + join(items, ", ") + "]";
}

}  // namespace form
}  // namespace redco
