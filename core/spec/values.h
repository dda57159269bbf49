// The forms that a key's value can take. Each reads a setting, with its errors, and writes a value back as YAML.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/spec/yaml.h"

namespace redco {

enum class ValueKind : uint8_t {
  flag,
  integer,
  number,
  count,
  size,
  choice,
  text,
  path,
  paths,
  source,
  map,
  list,
  ids,
  hosts,
  tactics,
  rewards,
  mix
};

// A key as the user wrote it.
struct Setting {
  std::string key;
  YamlNode value;
  Path folder;  // where its relative paths start
};

namespace form {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

struct Flag {
  static constexpr ValueKind kKind = ValueKind::flag;
  static bool read(const Setting& setting);
  static std::string write(bool value);
};

struct Integer {
  static constexpr ValueKind kKind = ValueKind::integer;
  int64_t least = 1;
  int64_t most = std::numeric_limits<int32_t>::max();
  int64_t read(const Setting& setting) const;
  static std::string write(int64_t value);
};

struct Number {
  enum class Range : uint8_t { positive, not_negative, below_one, up_to_one, steps, positive_steps };
  static constexpr ValueKind kKind = ValueKind::number;
  Range range;
  double read(const Setting& setting) const;
  static std::string write(double value);
};

// 500000, 20M, 1.5B.
struct Count {
  static constexpr ValueKind kKind = ValueKind::count;
  static int64_t read(const Setting& setting);
  static std::string write(int64_t value);
};

// 900MiB, 10GiB, 24GB.
struct Size {
  static constexpr ValueKind kKind = ValueKind::size;
  static int64_t read(const Setting& setting);
  static std::string write(int64_t bytes);
};

struct Text {
  static constexpr ValueKind kKind = ValueKind::text;
  static std::string read(const Setting& setting);
  static std::string write(const std::string& value);
};

// It may have several lines.
struct Prose {
  static constexpr ValueKind kKind = ValueKind::text;
  static std::string read(const Setting& setting);
  static std::string write(const std::string& value) { return yaml_string(value); }
};

struct OnePath {
  static constexpr ValueKind kKind = ValueKind::path;
  static Path read(const Setting& setting);
  static std::string write(const Path& value);
};

struct Paths {
  static constexpr ValueKind kKind = ValueKind::paths;
  static std::vector<Path> read(const Setting& setting);
  static std::string write(const std::vector<Path>& value);
};

// Whether the value names a data set on the hub, as OWNER/NAME, and nothing on the disk.
bool names_hub_dataset(const Setting& setting);

// One value, or a list of them.
struct Words {
  static constexpr ValueKind kKind = ValueKind::list;
  static std::vector<std::string> read(const Setting& setting);
  static std::string write(const std::vector<std::string>& value);
};

// A list of whole numbers from 0, which may be empty.
struct Indices {
  static constexpr ValueKind kKind = ValueKind::ids;
  std::string_view what;  // they are, for an error
  std::vector<int64_t> read(const Setting& setting) const;
  static std::string write(const std::vector<int64_t>& value);
};

// A folder if there is one, or if the value cannot be a hub name. A keyword is neither.
struct Source {
  static constexpr ValueKind kKind = ValueKind::source;
  std::vector<std::string> keywords;
  bool may_be_file = false;
  std::string read(const Setting& setting) const;
  static std::string write(const std::string& value);
};

struct JsonObject {
  static constexpr ValueKind kKind = ValueKind::map;
  static std::string read(const Setting& setting);
  static std::string write(const std::string& json);
};

// A map from some of `words` to text.
struct Names {
  static constexpr ValueKind kKind = ValueKind::map;
  std::vector<std::string> words;
  bool allows_others = false;
  std::map<std::string, std::string> read(const Setting& setting) const;
  static std::string write(const std::map<std::string, std::string>& value);
};

size_t index_of_word(const Setting& setting, const std::vector<std::string>& words);

template <typename Enum>
struct Choice {
  static constexpr ValueKind kKind = ValueKind::choice;
  std::vector<Enum> values;
  std::vector<std::string> words;

  Choice(std::initializer_list<Enum> allowed) : values(allowed) {
    for (const Enum value : values) words.emplace_back(name_of(value));
  }
  Enum read(const Setting& setting) const { return values[index_of_word(setting, words)]; }
  static std::string write(Enum value) { return std::string(name_of(value)); }
};

}  // namespace form

// "job.yaml:7: 'seed' must be <expected>, not 'x'".
[[noreturn]] void refuse_value(const Setting& setting, std::string_view expected);

}  // namespace redco
