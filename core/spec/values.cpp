#include "core/spec/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <span>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/spec/advice.h"

namespace redco {
namespace {

using Kind = YamlNode::Kind;

struct Unit {
  std::string_view name;
  int64_t factor;
};

// Largest first, which is the order in which they are tried for writing.
constexpr std::array<Unit, 5> kCountUnits{
    {{"T", 1'000'000'000'000}, {"B", 1'000'000'000}, {"M", 1'000'000}, {"K", 1000}, {"", 1}}};
constexpr std::array<Unit, 9> kSizeUnits{{{"TiB", 1024 * kGiB},
                                          {"TB", 1'000'000'000'000},
                                          {"GiB", kGiB},
                                          {"GB", 1'000'000'000},
                                          {"MiB", kMiB},
                                          {"MB", 1'000'000},
                                          {"KiB", kKiB},
                                          {"kB", 1000},
                                          {"B", 1}}};

std::optional<int64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  const size_t digits = text.find_last_of("0123456789") + 1;
  const std::string name = to_lower(text.substr(std::min(text.find_first_not_of(' ', digits), text.size())));
  const std::optional<double> amount = parse_number(text.substr(0, digits));
  const auto unit = std::ranges::find_if(units, [&](const Unit& each) { return to_lower(each.name) == name; });
  if (!amount || unit == units.end()) return std::nullopt;
  const double total = *amount * static_cast<double>(unit->factor);
  if (total < 1 || total > 0x1p53) return std::nullopt;
  return std::llround(total);
}

std::string write_quantity(int64_t value, std::span<const Unit> units) {
  const auto unit = std::ranges::find_if(units, [&](const Unit& each) { return value % each.factor == 0; });
  return fmt::format("{}{}", value / unit->factor, unit->name);
}

const std::string& text_of(const Setting& setting, std::string_view expected) {
  const std::string& text = setting.value.text;
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  if (text.empty() || std::ranges::any_of(text, is_control)) refuse_value(setting, expected);
  return text;
}

Path absolute_path(const Setting& setting, std::string_view expected) {
  std::string text = text_of(setting, expected);
  if (text.find("://") != std::string::npos) {
    fail_input("{}: '{}' must be {}, not a URL", setting.value.where, setting.key, expected);
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && text.starts_with("~/")) text.replace(0, 1, home);
  const Path path = (setting.folder / text).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

bool is_on_hub(std::string_view path) { return path.starts_with("hf://"); }

Path data_path(const Setting& setting, std::string_view expected) {
  return is_on_hub(setting.value.text) ? Path(text_of(setting, expected)) : absolute_path(setting, expected);
}

// "name" or "owner/name".
bool could_be_hub_name(std::string_view text) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_./").find(static_cast<char>(letter)) != std::string::npos;
  };
  return std::ranges::all_of(text, is_allowed) && std::ranges::count(text, '/') <= 1 && text.find_first_of("./") != 0 &&
         !text.ends_with('/') && !text.ends_with(".json") && !text.ends_with(".safetensors");
}

std::string one_of(std::span<const std::string> words) {
  if (words.size() == 1) return words.front();
  return join(words.first(words.size() - 1), ", ") + " or " + words.back();
}

}  // namespace

void refuse_value(const Setting& setting, std::string_view expected) {
  const YamlNode& value = setting.value;
  const std::string found = value.kind == Kind::map    ? "a map"
                            : value.kind == Kind::list ? (value.children.empty() ? "an empty list" : "a list")
                            : value.text.empty()       ? "empty"
                                                       : "'" + value.text + "'";
  fail_input("{}: '{}' must be {}, not {}", value.where, setting.key, expected, found);
}

namespace form {

bool Flag::read(const Setting& setting) {
  const std::string word = to_lower(setting.value.text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  refuse_value(setting, "true or false");
}

std::string Flag::write(bool value) { return value ? "true" : "false"; }

int64_t Integer::read(const Setting& setting) const {
  const std::optional<int64_t> value = parse_integer(setting.value.text);
  if (value && *value >= least && *value <= most) return *value;
  if (most < 100 || (value && *value > most)) {
    refuse_value(setting, fmt::format("a whole number from {} to {}", least, format_count(most)));
  }
  refuse_value(setting, fmt::format("a whole number, {} or more", least));
}

std::string Integer::write(int64_t value) { return std::to_string(value); }

double Number::read(const Setting& setting) const {
  const double value = parse_number(setting.value.text).value_or(-1);
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) refuse_value(setting, expected);
  };
  const bool is_steps = value < 1 || parse_integer(setting.value.text).has_value();
  switch (range) {
    case Range::positive: require(value > 0, "a number above 0"); break;
    case Range::not_negative: require(value >= 0, "a number, 0 or more"); break;
    case Range::below_one: require(value >= 0 && value < 1, "a number from 0 to below 1"); break;
    case Range::up_to_one: require(value >= 0 && value <= 1, "a number from 0 to 1"); break;
    case Range::steps: require(value >= 0 && is_steps, "a whole number of steps, or a fraction below 1"); break;
    case Range::positive_steps: require(value > 0 && is_steps, "1 or more whole steps, or a fraction below 1"); break;
  }
  return value;
}

// YAML 1.1 readers, such as PyYAML, take 5e-05 for a string, and 5.0e-05 for a number.
std::string Number::write(double value) {
  std::string text = fmt::format("{}", value);
  if (const size_t mark = text.find_first_of(".e"); mark != std::string::npos && text[mark] == 'e') {
    text.insert(mark, ".0");
  }
  return text;
}

int64_t Count::read(const Setting& setting) {
  if (const auto count = parse_quantity(setting.value.text, kCountUnits)) return *count;
  refuse_value(setting, "a count such as 500000, 20M or 1.5B");
}

std::string Count::write(int64_t value) { return write_quantity(value, kCountUnits); }

int64_t Size::read(const Setting& setting) {
  if (const auto bytes = parse_quantity(setting.value.text, kSizeUnits)) return *bytes;
  // A bare 24 is more likely to mean GiB than bytes.
  if (const auto bytes = parse_integer(setting.value.text); bytes && *bytes >= kMiB) return *bytes;
  refuse_value(setting, "a size with its unit, such as 10GiB or 900MiB");
}

std::string Size::write(int64_t bytes) { return write_quantity(bytes, kSizeUnits); }

std::string Text::read(const Setting& setting) { return text_of(setting, "text"); }

std::string Text::write(const std::string& value) { return yaml_string(value); }

std::string Prose::read(const Setting& setting) {
  if (setting.value.text.empty()) refuse_value(setting, "text");
  return setting.value.text;
}

bool names_hub_dataset(const Setting& setting) {
  constexpr std::array kFileEndings{".txt", ".md",  ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet",
                                    ".gz",  ".zst", ".npz",   ".npy",    ".png", ".jpg"};
  const std::string& text = setting.value.text;
  const size_t slash = text.find('/');
  return slash != std::string::npos && could_be_hub_name(text) && !is_there(setting.folder / text.substr(0, slash)) &&
         std::ranges::count(kFileEndings, to_lower(Path(text).extension().string())) == 0;
}

Path OnePath::read(const Setting& setting) { return absolute_path(setting, "a path"); }

std::string OnePath::write(const Path& value) {
  return value.empty() ? "" : yaml_string(std::filesystem::absolute(value).string());
}

std::vector<Path> Paths::read(const Setting& setting) {
  if (setting.value.kind != Kind::list || setting.value.children.empty()) {
    return {data_path(setting, "a path or a list of paths")};
  }
  std::vector<Path> paths;
  for (const YamlNode& item : setting.value.children) {
    paths.push_back(data_path({setting.key, item, setting.folder}, "a list of paths, each of them text"));
  }
  return paths;
}

std::string Paths::write(const std::vector<Path>& value) {
  const auto write_one = [](const Path& path) {
    return is_on_hub(path.string()) ? yaml_string(path.string()) : OnePath::write(path);
  };
  if (value.size() == 1) return write_one(value.front());
  std::string lines;
  for (const Path& path : value) lines += "\n- " + write_one(path);
  return lines;
}

std::vector<std::string> Words::read(const Setting& setting) {
  if (setting.value.kind != Kind::list) return {Text::read(setting)};
  std::vector<std::string> words;
  for (const YamlNode& item : setting.value.children) words.push_back(Text::read({setting.key, item}));
  return words;
}

std::string Words::write(const std::vector<std::string>& value) {
  std::vector<std::string> items;
  for (const std::string& word : value) items.push_back(yaml_string(word));
  return items.empty() ? "" : "[" + join(items, ", ") + "]";
}

std::vector<int64_t> Indices::read(const Setting& setting) const {
  if (setting.value.kind != Kind::list) refuse_value(setting, fmt::format("a list of {}", what));
  std::vector<int64_t> ids;
  for (const YamlNode& item : setting.value.children) ids.push_back(Integer{.least = 0}.read({setting.key, item}));
  return ids;
}

std::string Indices::write(const std::vector<int64_t>& value) { return fmt::format("[{}]", fmt::join(value, ", ")); }

std::string Source::read(const Setting& setting) const {
  const Path path = absolute_path(setting, "a hub name or a folder");
  const std::string& text = setting.value.text;
  std::error_code ignored;
  if (std::ranges::count(keywords, text) > 0) return text;
  if (may_be_file && (std::filesystem::exists(path, ignored) || text.ends_with(".jinja"))) return path.string();
  if (could_be_hub_name(text) && !text.ends_with(".pt2") && !std::filesystem::is_directory(path, ignored)) return text;
  return path.string();
}

std::string Source::write(const std::string& value) { return value.empty() ? "" : yaml_string(value); }

std::string JsonObject::read(const Setting& setting) {
  if (setting.value.kind != Kind::map) refuse_value(setting, "a map of names and values");
  return to_json(setting.value);
}

std::string JsonObject::write(const std::string& json) {
  std::string lines;
  for (const YamlNode& member : parse_yaml_value("config", json).children) {
    const bool is_text = member.kind == Kind::scalar && member.quoted;
    lines += fmt::format("\n{}: {}", yaml_string(member.key), is_text ? yaml_string(member.text) : to_json(member));
  }
  return lines;
}

std::map<std::string, std::string> Names::read(const Setting& setting) const {
  if (setting.value.kind != Kind::map) refuse_value(setting, fmt::format("a map such as {{{}: name}}", words.front()));
  std::map<std::string, std::string> names;
  for (const YamlNode& member : setting.value.children) {
    const std::string key = setting.key + "." + member.key;
    if (!allows_others && std::ranges::find(words, member.key) == words.end()) {
      const std::vector<std::string> known(words.begin(), words.end());
      if (const std::optional<std::string> near = nearest_word(member.key, known)) {
        fail_input("{}: unknown key '{}'; did you mean '{}'?", member.where, key, *near);
      }
      fail_input("{}: unknown key '{}'; our name goes on the left, and is {}", member.where, key, one_of(words));
    }
    if (member.kind != Kind::null) names[member.key] = Text::read({key, member});
  }
  return names;
}

std::string Names::write(const std::map<std::string, std::string>& value) {
  std::string lines;
  for (const auto& [ours, theirs] : value) lines += fmt::format("\n{}: {}", ours, yaml_string(theirs));
  return lines;
}

size_t index_of_word(const Setting& setting, const std::vector<std::string>& words) {
  const auto found = std::ranges::find(words, usual_word(to_lower(setting.value.text)));
  if (found == words.end()) refuse_value(setting, one_of(words));
  return found - words.begin();
}

}  // namespace form
}  // namespace redco
