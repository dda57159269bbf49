#include "core/data/examples/columns.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/data/examples/unread_columns.h"
#include "core/text/chat/messages.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

// Our optional columns, and the other names that each goes by.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[]{{"system", "system_prompt"},
                                                                      {"system", "systemprompt"},
                                                                      {"system", "system_message"},
                                                                      {"tools", "functions"},
                                                                      {"input", "context"},
                                                                      {"history", "chat_history"},
                                                                      {"history", "conversation_history"}};

// An exact spelling wins.
const Datum::Member* find_in_any_case(const Datum::Map& members, std::string_view name, const FilePlace& place) {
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

bool is_empty(const Datum& datum) {
  const auto* text = datum.as<std::string>();
  return datum.is_null() || (text != nullptr && text->empty());
}

std::string listed(const DataRecord& record) {
  std::vector<std::string> names;
  for (const Datum::Member& column : record.columns) add_once(fmt::format("'{:.40}'", column.name), names, 20);
  return names.empty() ? "none" : join(names, ", ");
}

bool is_answer_of_any_task(const DatasetOptions& options, std::string_view name) {
  for (const TaskData* task : options.tasks) {
    for (const ColumnForm& form : task->columns(options, Reading::examples).forms) {
      if (std::ranges::count(form.answers, name, &Column::name) > 0) return true;
    }
  }
  return false;
}

template <typename IsPresent>
bool has_required_columns(const ColumnForm& form, const IsPresent& is_present) {
  return std::ranges::all_of(form.inputs, is_present, &Column::name) &&
         std::ranges::all_of(form.answers, is_present, &Column::name);
}

}  // namespace

bool ColumnForm::has(std::string_view name) const {
  const auto holds_it = [&](const auto* list) { return std::ranges::count(*list, name, &Column::name) > 0; };
  return std::ranges::any_of(std::array{&inputs, &answers, &optional, &extras}, holds_it);
}

const Datum::Member* MatchedRecord::find(std::string_view our_name) const {
  const auto found = columns.find(our_name);
  return found == columns.end() || is_empty(found->second->datum) ? nullptr : found->second;
}

bool is_blank(const DataRecord& record) {
  // A lone empty text is an example, and is counted among those with nothing to train on.
  if (record.columns.size() == 1) return record.columns[0].datum.is_null();
  return std::ranges::all_of(record.columns, is_empty, &Datum::Member::datum);
}

bool are_alike(std::string_view first, std::string_view second) {
  return strip_white_space(first).size() == strip_white_space(second).size() && plain_name(first) == plain_name(second);
}

ColumnMatcher::ColumnMatcher(const DatasetOptions& options, const TaskData& task, Reading reading)
    : task_(&task),
      reading_(reading),
      names_task_(options.task.has_value()),
      declared_(task.columns(options, reading)),
      ignored_(options.ignore_columns),
      system_(options.system),
      rewards_(options.rewards) {
  for (const auto& [given, theirs] : options.columns) {
    const std::string ours = to_lower(given);
    mapping_[ours] = theirs;
    if (reading == Reading::examples || !is_answer_of_any_task(options, ours)) mapped_.push_back(ours);
  }
  for (const ColumnForm& form : declared_.forms) {
    if (std::ranges::all_of(mapped_, [&](const auto& name) { return form.has(name); })) candidates_.push_back(form);
  }
}

std::optional<std::string_view> ColumnMatcher::their_name(std::string_view our_name) const {
  if (const auto mapped = mapping_.find(our_name); mapped != mapping_.end()) return mapped->second;
  // A column that is mapped to one of our names does not also go by its own.
  for (const auto& [ours, theirs] : mapping_) {
    if (are_alike(theirs, our_name)) return std::nullopt;
  }
  return IgnoredNames{ignored_}.has(our_name) ? std::nullopt : std::optional(our_name);
}

const Datum::Member* ColumnMatcher::find(const DataRecord& record, std::string_view our_name) const {
  const std::optional<std::string_view> name = their_name(our_name);
  if (!name) return nullptr;
  const Datum::Member* column = find_in_any_case(record.columns, *name, record.place);
  if (column != nullptr || std::ranges::count(mapped_, our_name) == 0) return column;
  fail_at(record.place, fmt::format("there is no column '{}', which dataset.columns names; the columns are {}", *name,
                                    listed(record)));
}

const Datum::Member* ColumnMatcher::find_under_any_name(const DataRecord& record, std::string_view our_name) const {
  const Datum::Member* column = find(record, our_name);
  if (mapping_.contains(our_name) || IgnoredNames{ignored_}.has_all()) return column;
  for (const auto& [usual, other] : kOtherNames) {
    if (usual != our_name || (column != nullptr && !is_void(column->datum))) continue;
    if (const Datum::Member* found = find(record, other)) column = found;
  }
  return column;
}

// A table that joins several kinds of data has nulls in the columns of the others.
const ColumnForm* ColumnMatcher::find_form(const DataRecord& record) const {
  for (const bool allows_null : {false, true}) {
    const auto is_present = [&](std::string_view name) {
      const Datum::Member* column = find(record, name);
      return column != nullptr && (allows_null || !column->datum.is_null());
    };
    for (const ColumnForm& form : candidates_) {
      if (has_required_columns(form, is_present)) return &form;
    }
  }
  return nullptr;
}

const ColumnForm& ColumnMatcher::form_of(const DataRecord& record) const {
  if (const ColumnForm* form = find_form(record)) return *form;
  if (candidates_.empty()) {
    fail_input("dataset.columns: this task has no kind of data with {}; it takes {}", join(mapped_, " and "),
               declared_.wanted);
  }
  const std::string advice = declared_.advise(record, *this);
  fail_at(record.place, fmt::format("this record has no {}; its columns are {}. {}", declared_.wanted, listed(record),
                                    advice.empty() ? "The first row of a CSV file must name its columns" : advice));
}

MatchedRecord ColumnMatcher::match(const DataRecord& record, Findings& findings) const {
  const ColumnForm& form = form_of(record);
  if (!form.refusal.empty()) fail_at(record.place, form.refusal);
  MatchedRecord matched{form.form, &form, record.place, {}, {ignored_}, &record, system_};
  const auto read = [&](const Column& wanted) {
    const Datum::Member* column = find_under_any_name(record, wanted.name);
    if (column == nullptr) return;
    matched.columns[wanted.read_as] = column;
    add_once(column->name, findings.used_columns);
  };
  for (const auto* list : {&form.inputs, &form.answers, &form.optional}) std::ranges::for_each(*list, read);
  for (const Column& extra : form.extras) {
    if (!matched.ignored.has_all() || mapping_.contains(extra.name)) read(extra);
  }
  refuse_unread_columns(record, matched,
                        {declared_.forms, reading_, task_->generates, names_task_, mapping_.contains("text"), rewards_},
                        findings);
  for (const Datum::Member& column : record.columns) {
    add_once(column.name, findings.seen_columns);
    if (is_read_by_reward(column, rewards_)) add_once(column.name, findings.used_columns);
  }
  return matched;
}

bool ColumnMatcher::knows(std::span<const std::string> names) const {
  const auto is_present = [&](std::string_view our_name) {
    const std::optional<std::string_view> name = their_name(our_name);
    return name && std::ranges::any_of(names, [&](const std::string& given) { return are_alike(given, *name); });
  };
  return std::ranges::any_of(candidates_,
                             [&](const ColumnForm& form) { return has_required_columns(form, is_present); });
}

}  // namespace redco
