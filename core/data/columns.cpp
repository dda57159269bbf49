#include "core/data/columns.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/data/letter_case.h"

namespace redco {

struct ColumnForm {
  std::vector<std::string_view> names;  // the required ones first
  size_t required;
  std::optional<Form> form;  // none: known, and refused
  std::string_view refusal;

  bool has(std::string_view name) const { return std::ranges::find(names, name) != names.end(); }
};

namespace {

constexpr size_t kMostListedColumns = 64;

// A record has the first of these that fits.
const std::vector<ColumnForm>& known_forms() {
  constexpr std::string_view kClasses =
      "classification data (a 'label' column) is not supported yet; set 'task: causal_lm' to ignore that column";
  static const std::vector<ColumnForm> forms{
      {{"chosen", "rejected"}, 2, {}, "preference data ('chosen', 'rejected') is not supported"},
      {{"input_ids", "label"}, 2, {}, kClasses},
      {{"input_ids", "labels", "attention_mask"}, 1, Form::token_ids},
      {{"text", "label", "text_pair"}, 2, {}, kClasses},
      {{"text"}, 1, Form::text},
      {{"prompt", "completion"}, 2, {}, "'prompt' and 'completion' are not supported yet; join them as 'text'"},
      {{"instruction", "output", "input"},
       2,
       {},
       "'instruction' and 'output' are not supported yet; join them as 'text'"},
      {{"messages", "tools"}, 1, {}, "chats ('messages') are not supported yet; write each one out as 'text'"},
      {{"conversations"}, 1, {}, "chats ('conversations') are not supported yet; write each one out as 'text'"}};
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

std::string simplified(std::string_view name) {
  while (name.starts_with(' ')) name.remove_prefix(1);
  while (name.ends_with(' ')) name.remove_suffix(1);
  return to_lower(name);
}

// An exact spelling wins over the others.
const Datum::Member* find_in_any_case(const Record& record, std::string_view name) {
  const std::string simple = simplified(name);
  for (const bool exact : {true, false}) {
    const Datum::Member* found = nullptr;
    for (const Datum::Member& column : record.columns) {
      if (exact ? column.name != name : simplified(column.name) != simple) continue;
      if (found != nullptr) fail_at(record.place, fmt::format("this record has '{}' twice; remove one", name));
      found = &column;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

void remember(const std::string& name, std::vector<std::string>& names) {
  if (names.size() < kMostListedColumns && std::ranges::find(names, name) == names.end()) names.push_back(name);
}

std::string listed(const Record& record) {
  std::vector<std::string> names;
  for (const Datum::Member& column : record.columns) remember(fmt::format("'{:.40}'", column.name), names);
  return names.empty() ? "none" : join(names, ", ");
}

}  // namespace

const Datum::Member* MatchedRecord::find(std::string_view our_name) const {
  const auto found = columns.find(our_name);
  return found == columns.end() ? nullptr : found->second;
}

ColumnMatcher::ColumnMatcher(const DatasetOptions& options) {
  std::vector<std::string> mapped;
  for (const auto& [ours, theirs] : options.columns) {
    check_known(mapped.emplace_back(to_lower(ours)));
    mapping_[mapped.back()] = theirs;
  }
  for (const ColumnForm& form : known_forms()) {
    if (options.task_is_causal_lm && form.has("label")) continue;
    if (std::ranges::all_of(mapped, [&](const auto& name) { return form.has(name); })) candidates_.push_back(&form);
  }
  if (candidates_.empty()) fail_input("dataset.columns: this task has no kind of data with {}", join(mapped, " and "));
}

const Datum::Member* ColumnMatcher::find(const Record& record, std::string_view our_name) const {
  if (const auto mapped = mapping_.find(our_name); mapped != mapping_.end()) {
    const Datum::Member* column = find_in_any_case(record, mapped->second);
    if (column != nullptr) return column;
    fail_at(record.place, fmt::format("there is no column '{}', which dataset.columns names; the columns are {}",
                                      mapped->second, listed(record)));
  }
  // A column that is mapped to one of our names does not also go by its own.
  for (const auto& [ours, theirs] : mapping_) {
    if (simplified(theirs) == our_name) return nullptr;
  }
  return find_in_any_case(record, our_name);
}

const ColumnForm& ColumnMatcher::form_of(const Record& record) const {
  for (const ColumnForm* form : candidates_) {
    const auto is_present = [&](std::string_view name) { return find(record, name) != nullptr; };
    if (std::ranges::all_of(std::span(form->names).first(form->required), is_present)) return *form;
  }
  fail_at(record.place, fmt::format("this record has no 'text' or 'input_ids'; its columns are {}. To train on one of "
                                    "them, set dataset.columns to {{text: NAME}}",
                                    listed(record)));
}

MatchedRecord ColumnMatcher::match(const Record& record) {
  const ColumnForm& form = form_of(record);
  if (!form.form) fail_at(record.place, form.refusal);
  MatchedRecord matched{*form.form, record.place};
  for (const std::string_view name : form.names) {
    if (const Datum::Member* column = find(record, name)) {
      matched.columns[name] = column;
      remember(column->name, used_);
    }
  }
  for (const Datum::Member& column : record.columns) remember(column.name, seen_);
  return matched;
}

std::vector<std::string> ColumnMatcher::ignored() const {
  std::vector<std::string> names = seen_;
  std::erase_if(names, [&](const std::string& name) { return std::ranges::find(used_, name) != used_.end(); });
  return names;
}

}  // namespace redco
