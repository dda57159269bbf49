// YAML as a plain tree whose nodes know where they were written.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"

namespace redco {

constexpr std::string_view kCommandLine = "command line";

struct YamlNode {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string key;    // of a map's member
  std::string where;  // "job.yaml:7"
  std::string text;   // of a scalar
  bool quoted = false;
  std::vector<YamlNode> children;
};

// A key that stands twice in one map is an error.
YamlNode read_yaml_file(const Path& path);

// The VALUE of KEY=VALUE. A bare word is taken as it is, so that `*.txt` is no alias and `run #2` has no comment.
YamlNode parse_yaml_value(std::string_view key, std::string_view value);

// 3, -0.5, 5e-5, 1_000. Never infinite or NaN.
std::optional<double> parse_number(std::string_view text);
// The same forms, when the value is whole.
std::optional<int64_t> parse_integer(std::string_view text);

// Compact JSON. What is not in quotes is a number or a boolean if it looks like one.
std::string to_json(const YamlNode& node);

// "key: value", for a key that stands after `indent`. A value that is a block begins with a line break.
std::string yaml_member(std::string_view key, std::string_view value, std::string_view indent);

// `text` as a YAML string, in quotes only if it needs them.
std::string yaml_string(std::string_view text);

}  // namespace redco
