#include "core/data/examples/classes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <set>

#include "core/base/text.h"
#include "core/data/preparation/chunks.h"
#include "core/spec/yaml.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

constexpr int64_t kMostClasses = 1'000'000;

// Each name, with the first record that has it.
using SeenNames = std::map<std::string, FilePlace, std::less<>>;

struct Label {
  std::string name;
  std::optional<int64_t> number;

  bool is_ignored() const { return number == kIgnoredLabel; }
};

// A record's one label, or one of a list of them.
struct LabelCell {
  const Datum& datum;
  std::string_view column;
  std::optional<size_t> index;  // in the list

  std::string name() const { return index ? fmt::format("{}[{}]", column, *index) : std::string(column); }
};

// A cell of a spreadsheet is always text. Leading zeros make it a name, such as 007, and so is 1,000.
Datum value_in(std::string_view cell) {
  const std::string lower = to_lower(cell);
  if (lower == "true" || lower == "false") return {lower == "true"};
  const bool is_padded = cell.size() > 1 && cell[0] == '0' && cell[1] != '.' && cell[1] != ',';
  const bool has_thousands = cell.ends_with(",000");
  if (is_padded || has_thousands || cell.find_first_not_of("-0123456789.,") != std::string_view::npos)
    return {std::string(cell)};
  std::string spelling(cell);
  std::ranges::replace(spelling, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(spelling.data(), spelling.data() + spelling.size(), number);
  return error == std::errc() && end == spelling.data() + spelling.size() ? Datum{number} : Datum{std::string(cell)};
}

// As JSON, Python and NumPy write one, or as 1,4,7. A class may be called [PAD] or (A).
bool spells_list(std::string_view cell) {
  const auto has_only = [](std::string_view text, std::string_view letters) {
    return text.find_first_not_of(letters) == std::string_view::npos;
  };
  if (cell.size() < 2) return false;
  const std::string ends{cell.front(), cell.back()};
  if (ends != "[]" && ends != "()" && ends != "{}") {
    return std::ranges::count(cell, ',') > 1 && has_only(cell, "0123456789, ");
  }
  const std::string_view inside = trimmed(cell.substr(1, cell.size() - 2));
  return inside.empty() || inside.find_first_of("'\"") == 0 || inside.find(',') != std::string_view::npos ||
         (ends != "()" && has_only(inside, "-0123456789. \n"));
}

bool is_spreadsheet_error(std::string_view cell) {
  constexpr std::array kErrors{"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"};
  return std::ranges::count(kErrors, cell) > 0;
}

// What data frames and databases write for a value that is missing.
bool means_missing(std::string_view name) {
  constexpr std::array kWords{"n/a", "na", "<na>", "nan", "inf", "null", "none", "\\n", "?", "-"};
  return std::ranges::count(kWords, to_lower(name)) > 0;
}

Label read_label(const LabelCell& label, const FilePlace& place) {
  const auto* cell = label.datum.as<std::string>();
  const std::string_view remedy =
      label.index ? "give it a class, or -100 for none" : "give this record its class, or remove it";
  if (label.datum.is_null() || (cell != nullptr && strip_white_space(*cell).empty())) {
    fail_at(place, fmt::format("'{}' is empty; {}", label.name(), remedy));
  }
  if (cell != nullptr && is_spreadsheet_error(*cell)) {
    fail_at(place, fmt::format("'{}' is {}, a spreadsheet's error; {}", label.name(), *cell, remedy));
  }
  if (label.datum.as<Datum::List>() != nullptr || (cell != nullptr && spells_list(strip_white_space(*cell)))) {
    fail_at(place,
            fmt::format("'{}' holds a list, and must be one class, as a name or a whole number; {}", label.name(),
                        label.index ? "several labels for a token are not supported"
                                    : "for several labels for a record, set 'task: multi_label'"));
  }
  const Datum value = cell == nullptr ? label.datum : value_in(strip_white_space(*cell));
  if (const auto* truth = value.as<bool>()) return {*truth ? "true" : "false"};
  if (const auto* name = value.as<std::string>()) return {*name};
  if (const std::optional<int64_t> number = whole_number(value)) {
    if (label.index && *number == kIgnoredLabel) return {"", number};
    if (*number >= 0 && *number < kMostClasses) return {std::to_string(*number), number};
    fail_at(place,
            fmt::format("'{}' is {}, and a number is its class's id, from 0 to {}; renumber the classes, give "
                        "them names, or {}",
                        label.name(), *number, format_count(kMostClasses - 1),
                        label.index ? "write -100 for a token that has none" : "remove the records that have none"));
  }
  const auto* real = value.as<double>();
  if (real == nullptr) fail_kind({label.name(), label.datum}, place, "one class, as a name or a whole number");
  fail_at(place,
          fmt::format("'{}' is {}, and a class is a name or a whole number; to predict numbers, set 'task: regression'",
                      label.name(), *real));
}

// A cell may hold a list as JSON, Python or NumPy writes one, or names between commas, semicolons or bars.
Datum::List items_in(const Datum& datum) {
  const auto* cell = datum.as<std::string>();
  if (cell == nullptr) return datum.as<Datum::List>() != nullptr ? *datum.as<Datum::List>() : Datum::List{datum};
  std::string_view rest = strip_white_space(*cell);
  if (rest.size() >= 2 && std::ranges::count(std::array{"[]", "()", "{}"}, std::string{rest.front(), rest.back()}) > 0)
    rest = rest.substr(1, rest.size() - 2);
  const char* separators = rest.find_first_not_of("0123456789. \n") == std::string_view::npos ? " \n" : ",;|";
  Datum::List items;
  while (!(rest = strip_white_space(rest)).empty()) {
    const size_t quote = rest[0] == '"' || rest[0] == '\'' ? rest.find(rest[0], 1) : std::string_view::npos;
    const size_t end = quote != std::string_view::npos ? quote : rest.find_first_of(separators);
    const size_t begin = quote != std::string_view::npos ? 1 : 0;
    if (end != 0) items.push_back({std::string(rest.substr(begin, end - begin))});
    rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + 1);
  }
  return items;
}

struct LabelSet {
  std::vector<Label> labels;
  size_t flags = 0;  // if the record has a 0 or a 1 for each class: how many classes that makes
};

// Ids rise and are never written as 1.0, so [0, 1] is the only list that could be either. It counts as two ids.
LabelSet read_label_set(const MatchedRecord& record) {
  const Datum::Member& column = record.at(kLabelSetColumn);
  if (column.datum.is_null())
    fail_at(record.place, fmt::format("'{}' is missing; write [] for a record with no class", column.name));
  const Datum::List items = items_in(column.datum);
  std::vector<Label> labels;
  for (const Datum& item : items) labels.push_back(read_label({item, column.name}, record.place));
  const auto is_set = [](const Label& label) { return label.number == 1 || label.name == "true"; };
  const auto is_flag = [&](const Label& label) { return is_set(label) || label.number == 0 || label.name == "false"; };
  const auto is_plain = [](const Datum& item) {
    return item.as<int64_t>() != nullptr ||
           (item.as<std::string>() != nullptr && strip_white_space(*item.as<std::string>()).size() == 1);
  };
  const bool are_both_ids = labels.size() == 2 && labels[0].number == 0 && labels[1].number == 1 && is_plain(items[0]);
  if (labels.size() < 2 || are_both_ids || !std::ranges::all_of(labels, is_flag)) return {std::move(labels)};
  LabelSet set{.flags = labels.size()};
  for (int64_t id = 0; id < std::ssize(labels); ++id) {
    if (is_set(labels[id])) set.labels.push_back({std::to_string(id), id});
  }
  return set;
}

std::vector<Label> read_labels(const MatchedRecord& record) {
  if (record.columns.contains(kLabelSetColumn)) return read_label_set(record).labels;
  std::vector<Label> labels;
  if (record.columns.contains("label")) {
    const Datum::Member& column = record.at("label");
    const auto* folder = is_named_like_image(*record.place.path) ? column.datum.as<std::string>() : nullptr;
    labels.push_back(folder != nullptr ? Label{*folder} : read_label({column.datum, column.name}, record.place));
    return labels;
  }
  const Datum::Member& column = record.at("labels");
  for (const Datum& item : list_in(column, record.place, "a list with a label for each token")) {
    labels.push_back(read_label({item, column.name, labels.size()}, record.place));
  }
  return labels;
}

Classes numbered_classes(int64_t count, const std::vector<std::string>& of_model) {
  if (std::ssize(of_model) >= count) return {of_model, true};
  std::vector<std::string> names;
  for (int64_t id = 0; id < count; ++id) names.push_back(std::to_string(id));
  return {std::move(names), true};
}

// The same for names that a reader takes for one: in any letter case and width, with or without a full stop.
std::string plain_spelling(std::string_view name) {
  std::string plain = folded(name);
  if (plain.ends_with('.') && plain.find_first_not_of('.') != std::string::npos) plain.pop_back();
  return plain;
}

// One letter may be a class in each of its forms, as in handwriting.
void refuse_two_spellings(const SeenNames& seen) {
  std::map<std::string, const SeenNames::value_type*> by_spelling;
  for (const SeenNames::value_type& entry : seen) {
    const auto& [name, place] = entry;
    const auto [found, is_new] = by_spelling.emplace(plain_spelling(name), &entry);
    const auto& [other_name, other_place] = *found->second;
    if (is_new || (count_characters(name) == 1 && count_characters(other_name) == 1)) continue;
    fail_at(place,
            fmt::format("the class '{:.40}' differs from '{:.40}' ({}) only in letter case, Unicode form or a full "
                        "stop; spell them alike, or if they are two classes, rename one or number the classes",
                        name, other_name, describe(other_place)));
  }
}

// Such as "joy|fear", where both are classes too.
void refuse_joined_names(const SeenNames& seen) {
  for (const auto& [name, place] : seen) {
    std::string_view rest = name;
    const auto separator = [&] { return rest.find_first_of(",;|"); };
    while (separator() != std::string_view::npos && seen.contains(trimmed(rest.substr(0, separator())))) {
      rest.remove_prefix(separator() + 1);
    }
    if (rest.size() == name.size() || !seen.contains(trimmed(rest))) continue;
    fail_at(place, fmt::format("the label '{:.80}' is a list of other classes, and several labels for a record need "
                               "'task: multi_label'; set that, keep one, or if this is a class of its own, rename it",
                               name));
  }
}

// One mistyped label among numbers would become a class, and turn all the ids into names. It may be a word for a
// missing value, a number such as "1." or one in wide digits, or a name that occurs once among many numbers.
void refuse_slips_among_numbers(const SeenNames& seen, int64_t labels, int64_t named_labels) {
  const auto is_number = [](const std::string& name) { return parse_integer(name).has_value(); };
  const int64_t names = std::ssize(seen) - std::ranges::count_if(seen, is_number, &SeenNames::value_type::first);
  const bool are_lone = named_labels == names && labels >= 4 * named_labels;
  const auto is_name = [](const std::string& name) {
    return !parse_integer(plain_spelling(name)) && !means_missing(name);
  };
  if (!are_lone && std::ranges::any_of(seen, is_name, &SeenNames::value_type::first)) return;
  for (const auto& [name, place] : seen) {
    if (is_number(name)) continue;
    fail_at(place, fmt::format("the label is '{:.40}', and the others are numbers; give this record its class in plain "
                               "digits, or remove it",
                               name));
  }
}

// The last row of a spreadsheet may add up its column of labels.
void refuse_total(const DataRecord& record) {
  for (const Datum::Member& column : record.columns) {
    const auto* cell = column.datum.as<std::string>();
    if (cell == nullptr || cell->size() > 20 || !to_lower(trimmed(*cell)).ends_with("total")) continue;
    fail_at(record.place, "this row holds the total of the labels above it; remove it");
  }
}

Classes named_classes(const SeenNames& seen, const DatasetOptions& options) {
  const std::vector<std::string>& of_model = options.class_names;
  std::vector<std::string> names;
  for (const auto& [name, place] : seen) names.push_back(name);
  std::set<std::string> known;
  for (const std::string& name : of_model) known.insert(composed(name));
  if (std::ranges::all_of(names, [&](const auto& name) { return known.contains(composed(name)); }))
    return {of_model, false};
  if (!options.as_is) {
    refuse_two_spellings(seen);
    refuse_joined_names(seen);
  }
  return {std::move(names), false};
}

}  // namespace

Classes::Classes(std::vector<std::string> names, bool are_numbered)
    : names_(std::move(names)), are_numbered_(are_numbered) {
  for (int32_t id = 0; id < std::ssize(names_); ++id) ids_.emplace(composed(names_[id]), id);
}

std::vector<int32_t> Classes::ids_of(const MatchedRecord& record) const {
  const auto id_of = [&](const Label& label) {
    if (label.is_ignored()) return kIgnoredLabel;
    if (are_numbered_ && label.number) {
      if (*label.number < std::ssize(names_)) return static_cast<int32_t>(*label.number);
    } else {
      auto found = ids_.find(label.name);  // nearly every name is in NFC already
      if (found == ids_.end()) found = ids_.find(composed(label.name));
      if (found != ids_.end()) return found->second;
    }
    const std::optional<std::string> near = label.number ? std::nullopt : nearest_word(label.name, names_);
    fail_at(record.place, fmt::format("the training data has no class '{:.80}'; {}", label.name,
                                      near ? fmt::format("did you mean '{}'?", *near)
                                           : "add examples of it there, or remove it from the held-out data"));
  };
  std::vector<int32_t> ids;
  for (const Label& label : read_labels(record)) ids.push_back(id_of(label));
  return ids;
}

Classes find_classes(const DatasetOptions& options, const TaskData& task, std::span<const DataFile> files,
                     Findings& findings, const PreparationProgress& progress) {
  constexpr int64_t kLabelsBetweenReports = 4096;
  const ColumnMatcher matcher(options, task);
  const int64_t bytes = total_bytes(files);
  SeenNames names;
  std::set<std::string> composed_names;  // an accent may be typed with its letter or after it
  int64_t largest = 0;
  int64_t sum = 0;
  int64_t named_labels = 0;
  std::string first_name;  // with its place
  int64_t labels = 0;
  const auto add_label = [&](const Label& label, const DataRecord& record) {
    if (!names.contains(label.name) && composed_names.insert(composed(label.name)).second)
      names.emplace(label.name, record.place);
    if (std::ssize(names) > kMostClasses) {
      fail_at(record.place, fmt::format("there are more than {} classes", format_count(kMostClasses)));
    }
    named_labels += label.number ? 0 : 1;
    if (!label.number && first_name.empty())
      first_name = fmt::format("{}: '{:.40}'", describe(record.place), label.name);
    if (task.labels.per == Per::example && !task.has_label_sets && label.number == sum && sum > largest &&
        !options.as_is)
      refuse_total(record);
    sum += label.number.value_or(0);
    largest = std::max(largest, label.number.value_or(0));
    if (++labels % kLabelsBetweenReports == 0 && progress) progress(0, bytes);
  };
  std::optional<size_t> flags;
  const auto check_flags = [&](const LabelSet& set, const FilePlace& place) {
    if (set.flags == flags.value_or(set.flags)) {
      flags = set.flags;
      largest = std::max(largest, static_cast<int64_t>(set.flags) - 1);
      return;
    }
    fail_at(place,
            "some records list their classes, and some have a 0 or a 1 for each class, or for other numbers of "
            "classes. Give all of them names, or ids in rising order, or equally many of 0.0 and 1.0");
  };
  visit_records(files, matcher.header_test(), findings, [&](const DataRecord& record) {
    if (is_blank(record)) return true;
    const MatchedRecord matched = matcher.match(record, findings);
    if (task.has_label_sets) check_flags(read_label_set(matched), record.place);
    for (const Label& label : read_labels(matched)) {
      if (!label.is_ignored()) add_label(label, record);
    }
    return true;
  });
  if (names.empty()) return {};
  const bool are_numbers = first_name.empty();
  if (!are_numbers && named_labels < labels) {
    if (!options.as_is) refuse_slips_among_numbers(names, labels, named_labels);
    findings.note(first_name + " is not a number, so the labels that are numbers are taken as names, and not as ids");
  }
  if (are_numbers && largest >= 2 * std::ssize(names) && largest >= std::ssize(options.class_names)) {
    findings.note(fmt::format("a label's number is its id, so there are {} classes, of which the data has {}",
                              format_count(largest + 1), format_count(std::ssize(names))));
  }
  Classes classes = are_numbers ? numbered_classes(largest + 1, options.class_names) : named_classes(names, options);
  if (classes.names().size() < 2) {
    fail_input("{}: every example is of the class '{:.80}', and it takes two to tell apart{}", files[0].path.string(),
               names.begin()->first,
               files[0].format == Format::image ? "; put each class's images in its own folder" : "");
  }
  return classes;
}

}  // namespace redco
