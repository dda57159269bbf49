#include "core/data/columns.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/data/letter_case.h"
#include "core/data/unicode.h"

namespace redco {

struct ColumnForm {
  std::vector<std::string_view> names;  // the required ones first
  size_t required;
  std::optional<Form> form;  // none: known, and refused
  std::string_view refusal;

  bool has(std::string_view name) const { return std::ranges::find(names, name) != names.end(); }
  std::span<const std::string_view> required_names() const { return {names.data(), required}; }
};

namespace {

// A record has the first of these that fits. Published sets often add `text` as a rendering of the other columns.
const std::vector<ColumnForm>& known_forms() {
  constexpr std::string_view kClasses =
      "classification data (a 'label' column) is not supported yet; set 'task: causal_lm' to ignore that column";
  static const std::vector<ColumnForm> forms{
      {{"chosen", "rejected"}, 2, {}, "preference data ('chosen', 'rejected') is not supported"},
      {{"input_ids", "label"}, 2, {}, kClasses},
      {{"input_ids", "labels", "attention_mask"}, 1, Form::token_ids},
      {{"messages", "tools", "system"}, 1, Form::chat},
      {{"conversations", "tools", "system"}, 1, Form::chat},
      {{"prompt", "completion", "tools"}, 2, Form::prompt_and_completion},
      {{"instruction", "output", "input", "system"}, 2, Form::instruction},
      {{"text", "label", "text_pair"}, 2, {}, kClasses},
      {{"text"}, 1, Form::text}};
  return forms;
}

void check_known(const std::string& our_name) {
  std::vector<std::string> names;
  for (const ColumnForm& form : known_forms()) {
    if (form.has(our_name)) return;
    names.insert(names.end(), form.names.begin(), form.names.end());
  }
  const std::optional<std::string> near = nearest_word(our_name, names);
  fail_input("dataset.columns: unknown name '{}'; {}", our_name,
             near ? fmt::format("did you mean '{}'?", *near) : "ours comes first and the file's second: {text: body}");
}

bool are_alike(std::string_view first, std::string_view second) {
  first = strip_white_space(first);
  second = strip_white_space(second);
  return first.size() == second.size() && lower_characters(first) == lower_characters(second);
}

bool is_empty(const Datum& datum) {
  const auto* text = datum.as<std::string>();
  return datum.is_null() || (text != nullptr && text->empty());
}

std::string listed(const Record& record) {
  std::vector<std::string> names;
  for (const Datum::Member& column : record.columns) remember(fmt::format("'{:.40}'", column.name), names, 20);
  return names.empty() ? "none" : join(names, ", ");
}

[[noreturn]] void fail_without_form(const Record& record) {
  std::vector<std::string_view> texts;
  std::string remedy = "The first row of a CSV file must name its columns";
  for (const auto& [name, datum] : record.columns) {
    if (datum.as<std::string>() != nullptr && name.size() <= 40) texts.push_back(name);
    if (const auto* list = datum.as<Datum::List>(); list != nullptr && !list->empty()) {
      remedy = fmt::format(
          "If '{0}' is a chat, set dataset.columns to {{messages: {0}}}; if it holds the records, "
          "save that list as the whole file",
          name);
      texts.clear();
      break;
    }
  }
  if (!texts.empty()) remedy = fmt::format("Say which to use, as in dataset.columns: {{text: {}}}", texts[0]);
  if (texts.size() > 1) remedy += fmt::format(", or {{prompt: {}, completion: {}}}", texts[0], texts[1]);
  fail_at(record.place, fmt::format("this record has no 'text', 'messages', 'prompt' with 'completion', 'instruction' "
                                    "with 'output', or 'input_ids'; its columns are {}. {}",
                                    listed(record), remedy));
}

}  // namespace

const Datum::Member* MatchedRecord::find(std::string_view our_name) const {
  const auto found = columns.find(our_name);
  return found == columns.end() || is_empty(found->second->datum) ? nullptr : found->second;
}

const Datum::Member* find_in_any_case(const Datum::Map& members, std::string_view name, const Place& place) {
  for (const bool exact : {true, false}) {
    const Datum::Member* found = nullptr;
    for (const Datum::Member& member : members) {
      if (exact ? member.name != name : !are_alike(member.name, name)) continue;
      if (found != nullptr) fail_at(place, fmt::format("this record has '{}' twice; remove one", name));
      found = &member;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

bool is_blank(const Record& record) {
  // A lone empty text is an example, and is counted among those with nothing to train on.
  if (record.columns.size() == 1) return record.columns[0].datum.is_null();
  return std::ranges::all_of(record.columns, is_empty, &Datum::Member::datum);
}

ColumnMatcher::ColumnMatcher(const DatasetOptions& options) {
  std::vector<std::string> mapped;
  for (const auto& [ours, theirs] : options.columns) {
    check_known(mapped.emplace_back(to_lower(ours)));
    mapping_[mapped.back()] = theirs;
  }
  for (const ColumnForm& form : known_forms()) {
    if (options.task == TaskKind::causal_lm && form.has("label")) continue;
    if (std::ranges::all_of(mapped, [&](const auto& name) { return form.has(name); })) candidates_.push_back(&form);
  }
  if (candidates_.empty()) fail_input("dataset.columns: this task has no kind of data with {}", join(mapped, " and "));
}

std::optional<std::string_view> ColumnMatcher::their_name(std::string_view our_name) const {
  if (const auto mapped = mapping_.find(our_name); mapped != mapping_.end()) return mapped->second;
  // A column that is mapped to one of our names does not also go by its own.
  for (const auto& [ours, theirs] : mapping_) {
    if (are_alike(theirs, our_name)) return std::nullopt;
  }
  return our_name;
}

const Datum::Member* ColumnMatcher::find(const Record& record, std::string_view our_name) const {
  const std::optional<std::string_view> name = their_name(our_name);
  if (!name) return nullptr;
  const Datum::Member* column = find_in_any_case(record.columns, *name, record.place);
  if (column != nullptr || !mapping_.contains(our_name)) return column;
  fail_at(record.place, fmt::format("there is no column '{}', which dataset.columns names; the columns are {}", *name,
                                    listed(record)));
}

// A table that joins several kinds of data has nulls in the columns of the others.
const ColumnForm& ColumnMatcher::form_of(const Record& record) const {
  for (const bool allows_null : {false, true}) {
    const auto is_present = [&](std::string_view name) {
      const Datum::Member* column = find(record, name);
      return column != nullptr && (allows_null || !column->datum.is_null());
    };
    for (const ColumnForm* form : candidates_) {
      if (std::ranges::all_of(form->required_names(), is_present)) return *form;
    }
  }
  fail_without_form(record);
}

MatchedRecord ColumnMatcher::match(const Record& record, Findings& findings) const {
  const ColumnForm& form = form_of(record);
  if (!form.form) fail_at(record.place, form.refusal);
  MatchedRecord matched{*form.form, record.place};
  for (const std::string_view name : form.names) {
    if (const Datum::Member* column = find(record, name)) {
      matched.columns[name == "conversations" ? "messages" : name] = column;
      remember(column->name, findings.used_columns);
    }
  }
  for (const Datum::Member& column : record.columns) remember(column.name, findings.seen_columns);
  return matched;
}

bool ColumnMatcher::knows(std::span<const std::string> names) const {
  const auto is_present = [&](std::string_view our_name) {
    const std::optional<std::string_view> name = their_name(our_name);
    return name && std::ranges::any_of(names, [&](const std::string& given) { return are_alike(given, *name); });
  };
  return std::ranges::any_of(
      candidates_, [&](const ColumnForm* form) { return std::ranges::all_of(form->required_names(), is_present); });
}

}  // namespace redco
