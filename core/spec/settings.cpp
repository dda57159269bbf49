#include "core/spec/settings.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/spec/advice.h"
#include "core/spec/keys.h"
#include "core/spec/porting.h"

namespace redco {
namespace {

using Kind = YamlNode::Kind;

bool is_override(const YamlNode& node) { return node.where == kCommandLine; }

[[noreturn]] void refuse_repeat(std::string_view name, const YamlNode& again, std::string_view first_name,
                                const YamlNode& first) {
  fail_input("{}: '{}' repeats '{}' ({}); keep one", again.where, name, first_name, first.where);
}

// `path` is the dotted rest of `name`, below `map`.
void set_member(YamlNode& map, std::string_view path, YamlNode value, std::string_view name) {
  if (map.kind == Kind::null) map = {.kind = Kind::map, .key = map.key, .where = value.where};
  if (map.kind != Kind::map) fail_input("{}: cannot set '{}': {} gives no map above it", value.where, name, map.where);
  const std::string key(path.substr(0, path.find('.')));
  if (key.empty()) fail_input("{}: '{}' has an empty part", value.where, name);
  auto member = std::ranges::find(map.children, key, &YamlNode::key);
  const bool is_new = member == map.children.end();
  if (is_new) member = map.children.insert(member, {.key = key});
  if (key != path) return set_member(*member, path.substr(key.size() + 1), std::move(value), name);
  if (!is_new && !is_override(value)) refuse_repeat(name, value, key, *member);
  *member = std::move(value);
  member->key = key;
}

void add_checked(Settings& settings, Setting setting, Mistakes& mistakes);

void add(Settings& settings, Setting setting, Mistakes& mistakes) {
  mistakes.note([&] { add_checked(settings, std::move(setting), mistakes); });
}

// `model: x` is short for `model: {path: x}`. An override of a whole section drops what the file says there.
void add_section(Settings& settings, Setting section, Mistakes& mistakes) {
  const std::string prefix = section.key + ".";
  if (is_override(section.value)) {
    std::erase_if(settings, [&](const auto& entry) {
      return entry.first.starts_with(prefix) && !is_override(entry.second.value);
    });
  }
  settings.erase(section.key);
  if (section.value.kind == Kind::map) {
    settings[section.key] = {section.key, {.kind = Kind::map, .where = section.value.where}};
    for (YamlNode& member : section.value.children) {
      add(settings, {prefix + member.key, std::move(member), section.folder}, mistakes);
    }
  } else if (find_key(prefix + "path") != nullptr) {
    add(settings, {prefix + "path", std::move(section.value), section.folder}, mistakes);
  } else if (section.value.kind != Kind::null) {
    refuse_value(section, "a map of keys");
  }
}

void add_checked(Settings& settings, Setting setting, Mistakes& mistakes) {
  const std::string name = setting.key;
  if (is_section(name)) return add_section(settings, std::move(setting), mistakes);
  if (const SpecKey* key = find_key(name)) {
    Setting& slot = settings[std::string(key->alias_of.empty() ? key->name : key->alias_of)];
    if (!is_override(setting.value)) {
      if (setting.value.kind == Kind::null) return;
      if (slot.value.kind != Kind::null) refuse_repeat(name, setting.value, slot.key, slot.value);
    }
    slot = std::move(setting);
    return;
  }
  for (const SpecKey& key : spec_keys()) {
    if ((key.kind != ValueKind::map && key.kind != ValueKind::rewards) ||
        !name.starts_with(fmt::format("{}.", key.name)))
      continue;
    Setting& slot = settings[std::string(key.name)];
    slot.key = key.name;
    if (slot.folder.empty()) slot.folder = setting.folder;
    return set_member(slot.value, name.substr(key.name.size() + 1), std::move(setting.value), name);
  }
  refuse_key(name, setting.value.where);
}

void add_file(Settings& settings, const Path& file, Mistakes& mistakes) {
  YamlNode root = read_yaml_file(file);
  if (root.kind != Kind::map && root.kind != Kind::null) {
    fail_input("{}: a job file is lines of 'key: value', such as 'model: distilbert/distilgpt2'", root.where);
  }
  if (is_foreign_job(root))
    fail_input("{} is a job for another trainer. For redco, write:\n{}", file.string(), describe_port(root));
  // A job that comes through a pipe has no folder of its own.
  const bool has_folder = std::filesystem::is_regular_file(file) && file != "/dev/stdin";
  const Path folder = std::filesystem::canonical(has_folder ? std::filesystem::absolute(file).parent_path() : ".");
  for (YamlNode& member : root.children) add(settings, {member.key, std::move(member), folder}, mistakes);
}

void add_override(Settings& settings, std::string_view text, Mistakes& mistakes) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    fail_input("{}: '{}' is not KEY=VALUE, as in devices=2", kCommandLine, text);
  }
  const std::string key(text.substr(0, equals));
  const std::string_view value = text.substr(equals + 1);
  // Most often an unset shell variable.
  if (value.empty()) fail_input("{}: '{}' has no value; {}=null brings back the default", kCommandLine, key, key);
  add(settings, {key, parse_yaml_value(key, value), std::filesystem::current_path()}, mistakes);
}

}  // namespace

Settings gather_settings(const std::optional<Path>& file, std::span<const std::string> overrides, Mistakes& mistakes) {
  Settings settings;
  if (file) add_file(settings, *file, mistakes);
  for (const std::string& text : overrides) mistakes.note([&] { add_override(settings, text, mistakes); });
  std::erase_if(settings, [](const auto& entry) { return entry.second.value.kind == Kind::null; });
  return settings;
}

Settings gather_settings(std::string_view yaml) {
  Settings settings;
  Mistakes mistakes;
  for (YamlNode& member : parse_yaml_value("spec", yaml).children)
    add(settings, {member.key, std::move(member), {}}, mistakes);
  mistakes.refuse_any();
  return settings;
}

}  // namespace redco
