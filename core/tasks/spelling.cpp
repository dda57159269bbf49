#include "core/tasks/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/encoding.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

// A score is a float, and is written in no more digits than it has.
using FloatJson = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t, float>;

FloatJson float_json_of(const Datum& datum) {
  if (const auto* truth = datum.as<bool>()) return *truth;
  if (const auto* whole = datum.as<int64_t>()) return *whole;
  if (const auto* real = datum.as<double>()) return static_cast<float>(*real);
  if (const auto* text = datum.as<std::string>()) return *text;
  FloatJson json;
  if (const auto* items = datum.as<Datum::List>()) {
    json = FloatJson::array();
    for (const Datum& item : *items) json.push_back(float_json_of(item));
  } else if (const auto* members = datum.as<Datum::Map>()) {
    json = FloatJson::object();
    for (const auto& [name, value] : *members) append_member(json, name, float_json_of(value));
  }
  return json;
}

}  // namespace

std::string Spelling::text_of(std::span<const int32_t> ids) const {
  return tokenizer != nullptr ? tokenizer->decode(ids) : fmt::format("{}", fmt::join(ids, " "));
}

Datum Spelling::label_of(int64_t id) const {
  const std::string& name = class_names[id];
  const std::optional<int64_t> number = parse_integer(name);
  return number && std::to_string(*number) == name ? Datum{*number} : Datum{name};
}

// A token's text depends on its neighbours, so each place is looked for in the text of the whole.
std::string text_with(std::span<const int32_t> ids, std::span<const Insertion> insertions, const Spelling& spelling) {
  const std::string whole = spelling.text_of(ids);
  std::string text;
  size_t done = 0;
  for (const Insertion& insertion : insertions) {
    const std::string before = spelling.text_of(ids.first(insertion.token));
    size_t end = std::max<size_t>(done, std::ranges::mismatch(whole, before).in1 - whole.begin());
    while (end > done && continues_character(whole[end])) --end;
    text.append(whole, done, end - done).append(insertion.text);
    done = end;
  }
  return text.append(whole, done);
}

std::string show_input(const Row& row, int64_t number, const Spelling& spelling) {
  if (!row.image.empty()) return fmt::format("--- row {}\n{}\n", number, row.image);
  return fmt::format("--- row {}: {}\n{}\n", number, counted(std::ssize(row.input_ids), "token"),
                     spelling.text_of(row.input_ids));
}

std::string show_with_label_tokens(const Row& row, int64_t number, const Spelling& spelling) {
  if (row.labels.empty()) return show_input(row, number, spelling);
  std::vector<int32_t> trained(row.labels.begin(), row.labels.end());
  std::erase(trained, kIgnoredLabel);
  return fmt::format("{}{}{}{}\n", show_input(row, number, spelling), kOpenMark, spelling.text_of(trained), kCloseMark);
}

Datum::Map answer_with_tokens(const Query& query, const Prediction& prediction, const Spelling& spelling) {
  std::span<const int32_t> tokens = prediction.tokens;
  if (query.gives_ids) {
    Datum::List ids(tokens.size());
    for (size_t at = 0; at < tokens.size(); ++at) ids[at].value = int64_t{tokens[at]};
    return {{"prediction", {std::move(ids)}}};
  }
  ensure(spelling.tokenizer != nullptr, "text is predicted without a tokenizer");
  if (!tokens.empty() && std::ranges::count(spelling.end_tokens, tokens.back()) > 0)
    tokens = tokens.first(tokens.size() - 1);
  return {{"prediction", {spelling.tokenizer->decode_plainly(tokens)}}};
}

std::string answered_line(const Query& query, const Datum::Map& answer) {
  auto record = parse_ordered_json(query.record_json);
  for (const Datum::Member& member : answer) record.erase(member.name);
  // The two are joined as text, so that the record's own numbers keep all their digits.
  std::string line = dump_json(record);
  line.pop_back();
  return line + (record.empty() ? "" : ",") + float_json_of({answer}).dump().substr(1) + "\n";
}

}  // namespace redco
