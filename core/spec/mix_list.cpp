#include "core/spec/mix_list.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {
namespace {

constexpr std::string_view kDatasetPrefix = "dataset.";

bool is_key_of_entry(const SpecKey& key) {
  return key.name.starts_with(kDatasetPrefix) && key.name != "dataset.mix" && key.name != "dataset.shuffle" &&
         key.name != "dataset.packing";
}

DatasetSpec read_mix_entry(const YamlNode& item, const Path& folder, JobSpec spec) {
  YamlNode entry = item;
  if (item.kind != YamlNode::Kind::map) {
    entry.children = {item};
    entry.children[0].key = "path";
  }
  const std::vector<std::string> known = keys_of_mix_entry();
  for (const YamlNode& member : entry.children) {
    if (std::ranges::count(known, member.key) == 0)
      fail_input("{}: an entry of dataset.mix has no key '{}'; it takes {}", member.where, member.key,
                 join(known, ", "));
    if (member.key == "weight") spec.dataset.weight = form::Number{}.read({"weight", member});
    if (member.key.starts_with("eval_")) spec.dataset.eval_fraction.reset();
  }
  for (const SpecKey& key : spec_keys()) {
    if (!is_key_of_entry(key)) continue;
    const auto member = std::ranges::find(entry.children, key.name.substr(kDatasetPrefix.size()), &YamlNode::key);
    if (member != entry.children.end() && member->kind != YamlNode::Kind::null)
      key.read({std::string(key.name), *member, folder}, spec);
  }
  if (spec.dataset.paths.empty()) fail_input("{}: this entry of dataset.mix has no 'path'", item.where);
  return spec.dataset;
}

void read_mix(const Setting& setting, JobSpec& spec) {
  if (setting.value.kind != YamlNode::Kind::list || setting.value.children.empty())
    refuse_value(setting, "a list of data sets, such as [{path: a.jsonl, weight: 3}, {path: b.csv, weight: 1}]");
  for (const char* key : {"dataset.path", "dataset.name", "dataset.split", "dataset.eval_split", "dataset.eval_path"}) {
    if (!spec.where(key).empty())
      fail_input("{}{} cannot stand beside dataset.mix; move it into an entry", spec.at(key), key);
  }
  std::vector<DatasetSpec> mix;
  for (const YamlNode& item : setting.value.children) {
    mix.push_back(read_mix_entry(item, setting.folder, spec));
    if (mix.back().weight.has_value() != mix[0].weight.has_value())
      fail_input("{}: give each entry of dataset.mix a weight, or give none", item.where);
  }
  // Prediction and chat go by the job's own.
  if (std::ranges::count(mix, mix[0].system, &DatasetSpec::system) == std::ssize(mix))
    spec.dataset.system = mix[0].system;
  spec.dataset.mix = std::move(mix);
}

std::string write_mix(const JobSpec& spec) {
  std::string lines;
  for (const DatasetSpec& entry : spec.dataset.mix) {
    std::vector<std::string> members;
    for (const SpecKey& key : spec_keys()) {
      const std::string value = is_key_of_entry(key) ? key.write({.dataset = entry}) : "";
      if (!value.empty()) members.push_back(yaml_member(key.name.substr(kDatasetPrefix.size()), value, "  "));
    }
    if (entry.weight) members.push_back("weight: " + form::Number::write(*entry.weight));
    lines += "\n- " + join(members, "\n  ");
  }
  return lines;
}

}  // namespace

SpecKey mix_key(std::string_view meaning) {
  SpecKey key{.name = "dataset.mix", .kind = ValueKind::mix, .default_text = "none", .meaning = meaning};
  key.read = read_mix;
  key.write = write_mix;
  return key;
}

std::vector<std::string> keys_of_mix_entry() {
  std::vector<std::string> names{"weight"};
  for (const SpecKey& key : spec_keys()) {
    if (is_key_of_entry(key)) names.emplace_back(key.name.substr(kDatasetPrefix.size()));
  }
  return names;
}

}  // namespace redco
