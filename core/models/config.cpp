#include "core/models/config.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/models/harmless_keys.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kTextSection = "text_config";
constexpr int64_t kLargestSize = int64_t{1} << 30;

Json parse_object(std::string_view text, const std::string& file) {
  Json json;
  try {
    json = parse_ordered_json(text);
  } catch (const Json::parse_error& error) {
    const auto line = 1 + std::count(text.begin(), text.begin() + std::min(error.byte, text.size()), '\n');
    fail_input("{}:{}: this is not valid JSON. If the file was cut off, copy or download it again.", file, line);
  } catch (const Json::out_of_range&) {
    fail_input("{}: a number in it is too large.", file);
  }
  if (!json.is_object()) fail_input("{}: expected a JSON object, as transformers saves.", file);
  return json;
}

bool is_inert(const Json& value) { return value.empty() || value == false || value == ""; }

// Older configs call the kind of rotary scaling `type`.
void merge_rotary(Json& rope, const Json& changes) {
  if (changes.contains("type") || changes.contains("rope_type")) {
    rope.erase("type");
    rope.erase("rope_type");
  }
  for (const auto& [key, value] : changes.items()) {
    rope[key] = value;
    if (value.is_null()) rope.erase(key);
  }
  if (rope.contains("type") && !rope.contains("rope_type")) rope["rope_type"] = Json(rope["type"]);
}

}  // namespace

// nlohmann's destructor allocates, which the check takes for a throw.
struct Config::Source {  // NOLINT(bugprone-exception-escape)
  Json merged;
  Json original;
  Json overrides;
  std::string file;
  Locate locate;
  std::vector<std::string> keys_read;  // those of a section as "section.key"

  bool was_read(const std::string& key) const { return std::ranges::count(keys_read, key) > 0; }

  bool was_entered(const std::string& section) const {
    return std::ranges::any_of(keys_read, [&](const std::string& key) { return key.starts_with(section + "."); });
  }

  // Null if it is absent.
  const Json* object_at(const std::vector<std::string>& section) const {
    const Json* object = &merged;
    for (const std::string& key : section)
      object = object != nullptr && object->contains(key) ? &(*object)[key] : nullptr;
    return object != nullptr && object->is_object() ? object : nullptr;
  }

  void refuse_unknown_keys(const Json& object, const std::string& prefix) const {
    for (const auto& [name, value] : object.items()) {
      const std::string key = prefix + name;
      if (value.is_object() && was_entered(key)) refuse_unknown_keys(value, key + ".");
      if (is_inert(value) || was_read(key) || is_harmless_key(name)) continue;
      if (!overrides.contains(key) && is_harmless_leftover(name)) continue;
      fail_input(
          "{}: '{}' is {}, {} may change what the model computes. If it does not, set it to null under model.config.",
          where(key.substr(0, key.find('.'))), key, dump_json(value),
          key == "auto_map" ? "and redco does not run a model's own code, which"
                            : "and redco does not know that key, which");
    }
  }

  std::string where(const std::string& key) const {
    for (const auto& [written, value] : overrides.items()) {
      const bool names_it = written == key || (written.starts_with("rope_") && key.starts_with("rope_"));
      if (names_it && locate && !locate(written).empty()) return locate(written);
    }
    return file;
  }
};

struct Config::Member {
  const Json* value = nullptr;
  std::string name;
};

Config::Config(std::string_view text, std::string file, std::string_view overrides, Locate locate)
    : source_(std::make_shared<Source>()) {
  source_->merged = source_->original = parse_object(text, file);
  source_->overrides = parse_object(overrides, "model.config");
  source_->merged.update(source_->overrides, /*merge_objects=*/true);
  source_->file = std::move(file);
  source_->locate = std::move(locate);
}

Config::Config(std::shared_ptr<Source> source, std::vector<std::string> section)
    : source_(std::move(source)), section_(std::move(section)) {}

std::string Config::json() const { return dump_json(source_->merged, 2); }

std::string Config::dotted(std::string_view name) const {
  return section_.empty() ? std::string(name) : fmt::format("{}.{}", join(section_, "."), name);
}

Config::Member Config::find(const ConfigKey& key) const {
  ignore(key);
  for (const Json* object :
       {source_->object_at(section_), section_.empty() ? source_->object_at({kTextSection}) : nullptr}) {
    for (const std::string_view name : key.names()) {
      if (object == nullptr) continue;
      const auto found = object->find(name);
      if (found != object->end() && !found->is_null()) return {&*found, std::string(name)};
    }
  }
  return {nullptr, std::string(key.names().back())};
}

void Config::refuse(const ConfigKey& key, std::string_view complaint) const {
  const Member member = find(key);
  fail_input("{}: '{}' is {}, {}", source_->where(section_.empty() ? member.name : section_[0]), dotted(member.name),
             member.value == nullptr ? "not set" : member.value->dump(), complaint);
}

bool Config::has(const ConfigKey& key) const { return find(key).value != nullptr; }

bool Config::is_null(const char* key) const {
  const Json* object = source_->object_at(section_);
  return !has(key) && object != nullptr && object->contains(key);
}

int64_t Config::size(const ConfigKey& key, int64_t fallback) const {
  const Json* value = find(key).value;
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || *value < 1 || *value > kLargestSize) {
    refuse(key, "and must be a whole number from 1 to 2^30.");
  }
  constexpr int64_t kMostLayers = 1024;
  if (key.names()[0].ends_with("_layers") && *value > kMostLayers)
    refuse(key, "but redco plans for at most 1,024 layers.");
  return value->get<int64_t>();
}

double Config::number(const ConfigKey& key, std::optional<double> fallback) const {
  const Json* value = find(key).value;
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr || !value->is_number() || *value < 0) refuse(key, "and must be a number, 0 or more.");
  return value->get<double>();
}

double Config::positive_number(const ConfigKey& key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value == 0) refuse(key, "and must be more than 0.");
  return value;
}

float Config::probability(const ConfigKey& key, float fallback) const {
  const auto value = static_cast<float>(number(key, fallback));
  if (value >= 1) refuse(key, "and must be less than 1.");
  return value;
}

bool Config::flag(const ConfigKey& key, bool fallback) const {
  const Json* value = find(key).value;
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "and must be true or false.");
  return value->get<bool>();
}

std::string Config::text(const ConfigKey& key, std::string_view fallback) const {
  const Json* value = find(key).value;
  if (value == nullptr) return std::string(fallback);
  if (!value->is_string()) refuse(key, "and must be text.");
  return value->get<std::string>();
}

std::vector<std::string> Config::texts(const ConfigKey& key) const {
  const Json* value = find(key).value;
  if (value == nullptr) return {};
  std::map<std::string, const Json*> by_number;  // a list's items have their indices as keys
  for (const auto& item : value->items()) by_number[item.key()] = &item.value();
  std::vector<std::string> texts;
  for (size_t index = 0; index < value->size(); ++index) {
    const Json* item = by_number[std::to_string(index)];
    if (item == nullptr || !item->is_string()) refuse(key, "and must give a text for each number from 0 up.");
    texts.push_back(*item);
  }
  return texts;
}

std::optional<int64_t> Config::token(const ConfigKey& key) const {
  const Json* value = find(key).value;
  if (value != nullptr && value->is_array()) value = value->empty() ? nullptr : &value->front();
  if (value == nullptr) return {};
  if (!value->is_number_integer()) refuse(key, "and must be a token's id.");
  return value->get<int64_t>();
}

std::vector<int64_t> Config::tokens(const ConfigKey& key) const {
  const Json* value = find(key).value;
  std::vector<int64_t> ids;
  if (value == nullptr) return ids;
  for (const Json& id : *value) {
    if (!id.is_number_integer()) refuse(key, "and must be a token's id, or a list of them.");
    ids.push_back(id);
  }
  return ids;
}

std::vector<double> Config::numbers(const ConfigKey& key) const {
  const Json* value = find(key).value;
  if (value == nullptr) return {};
  if (!value->is_array() ||
      !std::all_of(value->begin(), value->end(), [](const Json& item) { return item.is_number(); }))
    refuse(key, "and must be a list of numbers.");
  return value->get<std::vector<double>>();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  if (const Json* object = source_->object_at(section_)) {
    for (const auto& item : object->items()) names.push_back(item.key());
  }
  return names;
}

Config Config::text_section(bool tied_by_default) const {
  for (const std::string& key : keys()) ignore({key});
  Config text = section(kTextSection);
  if (!has(kTextSection)) refuse(kTextSection, "and must describe the text model.");
  // The whole model's setting is the one that transformers goes by.
  const bool is_tied = flag("tie_word_embeddings", tied_by_default);
  source_->merged[kTextSection]["tie_word_embeddings"] = is_tied;
  return text;
}

Config Config::section(const ConfigKey& key) const {
  const Member member = find(key);
  if (member.value != nullptr && !member.value->is_object()) refuse(key, "and must be a map.");
  Config inner(source_, section_);
  inner.section_.push_back(member.name);
  return inner;
}

void Config::require_flag(const ConfigKey& key, bool supported) const {
  if (flag(key, supported) != supported) refuse(key, fmt::format("and only {} is supported.", supported));
}

void Config::require_zero(const ConfigKey& key) const {
  if (number(key, 0) != 0) refuse(key, "and only 0 is supported; set it so under model.config.");
}

void Config::ignore(const ConfigKey& keys) const {
  for (const std::string_view name : keys.names()) source_->keys_read.push_back(dotted(name));
}

void Config::join_names(const char* alias, const char* name) const {
  if (!has(alias)) return;
  Json& config = source_->merged;
  const Json value = config[source_->overrides.contains(name) && !source_->overrides.contains(alias) ? name : alias];
  config[name] = value;
  config[alias] = value;
}

bool Config::overrides(std::string_view part) const {
  for (const auto& [key, value] : source_->overrides.items()) {
    if (key.find(part) != std::string::npos) return true;
  }
  return false;
}

void Config::update(std::string_view json) {
  Json members = parse_ordered_json(json);
  source_->merged.update(members);
  members.erase("quantization_config");  // it is the whole model's
  if (source_->object_at({kTextSection}) != nullptr) source_->merged[kTextSection].update(members);
}

void Config::merge_rotary_overrides() {
  const Json& file = source_->original;
  const Json& changes = source_->overrides;
  if (!changes.contains("rope_theta") && !changes.contains("rope_scaling") && !changes.contains("rope_parameters"))
    return;
  for (const char* key : {"rope_scaling", "rope_parameters"}) section(key);  // which checks that it is a map
  const bool is_scaled = !file.value("rope_scaling", Json()).empty();
  Json rope = file.value(is_scaled ? "rope_scaling" : "rope_parameters", Json());
  if (!rope.is_object()) rope = Json::object();
  if (!rope.contains("rope_theta") && file.contains("rope_theta")) rope["rope_theta"] = file["rope_theta"];
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (!changes.contains(key)) continue;
    // Null turns the scaling off.
    if (changes[key].is_null()) rope = Json{{"rope_theta", rope.value("rope_theta", Json())}};
    merge_rotary(rope, changes[key]);
  }
  if (changes.contains("rope_theta")) rope["rope_theta"] = changes["rope_theta"];

  Json& config = source_->merged;
  const Json theta = rope.value("rope_theta", Json());
  const bool is_newer = file.value("rope_parameters", Json()).is_object();
  for (const char* key : {"rope_theta", "rope_scaling", "rope_parameters"}) config.erase(key);
  if (!is_newer || theta.is_null()) rope.erase("rope_theta");
  if (!is_newer && !theta.is_null()) config["rope_theta"] = theta;
  if (!rope.empty()) config[is_newer ? "rope_parameters" : "rope_scaling"] = rope;
}

void Config::set_head(const std::string& architecture, const std::vector<std::string>& class_names) {
  Json& config = source_->merged;
  config["architectures"] = Json::array({architecture});
  if (class_names.empty()) return;
  config.erase("num_labels");
  config["id2label"] = config["label2id"] = Json::object();
  std::set<std::string_view> seen;  // published models repeat a name, as ImageNet does "crane"
  for (size_t id = 0; id < class_names.size(); ++id) {
    append_member(config["id2label"], std::to_string(id), class_names[id]);
    if (seen.insert(class_names[id]).second) append_member(config["label2id"], class_names[id], id);
  }
}

void Config::refuse_misspelt_overrides() const {
  const std::vector<std::string>& known = source_->keys_read;
  for (const auto& [key, value] : source_->overrides.items()) {
    if (source_->original.contains(key) || source_->was_read(key) || is_harmless_key(key)) continue;
    if (const auto nearest = nearest_word(key, known)) {
      fail_input("{}: this model has no setting '{}'; did you mean '{}'?", source_->where(key), key, *nearest);
    }
  }
}

void Config::refuse_unknown_keys() const { source_->refuse_unknown_keys(source_->merged, ""); }

void Config::drop_disabled_keys() {
  for (const auto& [key, value] : source_->overrides.items()) {
    if (value.is_null() && !source_->was_read(key) && !is_harmless_key(key)) source_->merged.erase(key);
  }
  // transformers refuses a list that an override of the depth has left too long or short, and can make its own.
  const Json depth = source_->overrides.value("num_hidden_layers", Json());
  if (depth.is_number() && depth != source_->merged.value("layer_types", Json()).size()) {
    source_->merged.erase("layer_types");
  }
}

}  // namespace redco
