// The job as a JSON Schema. It checks names, types and ranges; what depends on several keys is left to the parser.
#include <nlohmann/json.hpp>

#include "cli/reference/reference.h"
#include "core/base/error.h"
#include "core/spec/keys.h"
#include "core/spec/mix_list.h"
#include "core/spec/tactic_list.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

// To an editor, 1_000 is a string, and so is 5e-5 in YAML 1.1.
constexpr std::string_view kNumeral = R"([-+]?[0-9_]*\.?[0-9_]+\.?([eE][-+]?[0-9]+)?)";

Json any_of(const std::vector<Json>& forms) { return {{"anyOf", forms}}; }
Json one_of_words(const Json& words) { return {{"enum", words}}; }
Json of_type(std::string_view type) { return {{"type", type}}; }
Json list_of(const Json& item) { return {{"type", "array"}, {"items", item}}; }
Json one_or_list(const Json& item) { return any_of({item, list_of(item)}); }
Json text() { return {{"type", Json::array({"string", "number"})}}; }
Json closed_map() { return {{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}}; }

Json numeral(std::string_view unit = "") {
  return {{"type", "string"}, {"pattern", fmt::format("^{}{}$", kNumeral, unit)}};
}

Json within(const form::Integer& limits) {
  return {{"type", "integer"}, {"minimum", limits.least}, {"maximum", limits.most}};
}

Json within(const form::Number& limits) {
  using enum form::Number::Range;
  Json number = of_type("number");
  number[limits.range == positive || limits.range == positive_steps ? "exclusiveMinimum" : "minimum"] = 0;
  if (limits.range == below_one) number["exclusiveMaximum"] = 1;
  if (limits.range == up_to_one) number["maximum"] = 1;
  return number;
}

Json tactic() {
  Json bare_names = Json::array();
  Json with_options = closed_map();
  with_options["maxProperties"] = with_options["minProperties"] = 1;
  for (int index = 0; index <= static_cast<int>(TacticKind::automatic); ++index) {
    const auto kind = static_cast<TacticKind>(index);
    const form::TacticOptions options = form::options_of(kind);
    Json map = closed_map();
    map["required"] = options.needed;
    for (const std::string& option : options.all) map["properties"][option] = one_or_list(text());
    if (options.needed.empty()) bare_names.push_back(name_of(kind));
    with_options["properties"][std::string(name_of(kind))] =
        options.needed.empty() ? any_of({map, of_type("null")}) : map;
  }
  return any_of({one_of_words(bare_names), with_options});
}

Json map_of(const SpecKey& key) {
  if (key.words.empty()) return of_type("object");
  Json map = closed_map();
  for (const std::string& word : key.words) map["properties"][word] = any_of({text(), of_type("null")});
  return map;
}

Json mix_entry() {
  Json map = closed_map();
  for (const std::string& word : keys_of_mix_entry()) {
    map["properties"][word] = word == "weight" ? text() : Json{{"$ref", "#/definitions/dataset." + word}};
  }
  return map;
}

std::vector<Json> forms_of(const SpecKey& key) {
  switch (key.kind) {
    case ValueKind::flag: return {of_type("boolean"), one_of_words({"yes", "no", "on", "off", 0, 1})};
    case ValueKind::integer: return {within(std::get<form::Integer>(key.limits)), numeral()};
    case ValueKind::number: return {within(std::get<form::Number>(key.limits)), numeral()};
    case ValueKind::count:
    case ValueKind::size: return {within(form::Number{form::Number::Range::positive}), numeral(" *[A-Za-z]{0,3}")};
    case ValueKind::choice: return {one_of_words(key.words)};
    case ValueKind::text:
    case ValueKind::path:
    case ValueKind::source: return {text()};
    case ValueKind::paths:
    case ValueKind::list:
    case ValueKind::hosts: return {text(), list_of(text())};
    case ValueKind::ids: return {list_of(text())};
    case ValueKind::map: return {map_of(key)};
    case ValueKind::tactics: return {list_of(tactic())};
    case ValueKind::rewards: return {one_or_list(any_of({text(), map_of(key)}))};
    case ValueKind::mix: return {list_of(any_of({text(), mix_entry()}))};
  }
  fail_internal("'{}' has no schema", key.name);
}

// null leaves any key unset.
Json schema_of(const SpecKey& key) {
  std::vector<Json> forms = forms_of(key);
  for (const std::string& word : key.other_words) {
    const std::optional<int64_t> number = parse_integer(word);
    forms.push_back({{"const", number ? Json(*number) : Json(word)}});
  }
  forms.push_back(of_type("null"));
  return {{"description", fmt::format("{}. Default: {}.", key.meaning, key.default_text)}, {"anyOf", forms}};
}

// A key may be written in its section or with dots, and so may the members of a map.
void add_key(Json& map, const std::string& name, const SpecKey& key) {
  map["properties"][name] = {{"$ref", fmt::format("#/definitions/{}", key.name)}};
  if (key.kind != ValueKind::map && key.kind != ValueKind::rewards) return;
  for (const std::string& word : key.words) map["properties"][name + "." + word] = any_of({text(), of_type("null")});
  if (!key.words.empty()) return;
  std::string pattern = "^";
  for (const char letter : name + ".") pattern += letter == '.' ? std::string("\\.") : std::string(1, letter);
  map["patternProperties"][pattern] = true;
}

}  // namespace

std::string job_schema() {
  Json job{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "A redco job"}};
  job.update(closed_map());
  for (const SpecKey& key : spec_keys()) {
    const std::string name(key.name);
    job["definitions"][name] = schema_of(key);
    add_key(job, name, key);
    const size_t dot = name.find('.');
    if (dot == std::string::npos) continue;
    Json& section = job["properties"][name.substr(0, dot)]["anyOf"];
    if (section.is_null()) section = Json::array({closed_map(), of_type("null")});
    add_key(section[0], name.substr(dot + 1), key);
    // `model: x` is short for `model: {path: x}`.
    if (name.ends_with(".path")) section.push_back({{"$ref", "#/definitions/" + name}});
  }
  return job.dump(2) + "\n";
}

}  // namespace redco
