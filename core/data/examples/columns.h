// The columns that a task takes, and the matcher that finds them in a record.
#pragma once

#include "core/data/dataset_types.h"
#include "core/data/examples/findings.h"
#include "core/data/readers/records.h"
#include "core/text/ignored_names.h"

namespace redco {

// The kinds of record that several tasks read. Only its own task can read one of the kind `other`.
enum class Form : uint8_t { token_ids, chat, prompt_and_completion, instruction, text, image, other };

// Beside `input_ids`, each of these is 0 for the tokens that are not trained.
constexpr std::array<const char*, 6> kLossMasks{"completion_mask",       "assistant_masks", "assistant_mask",
                                                "assistant_tokens_mask", "loss_mask",       "label_mask"};

struct Column {
  std::string_view name;
  std::string_view read_as;  // the name under which a MatchedRecord has it

  Column(const char* own) : name(own), read_as(own) {}
};

// A column that is another spelling of `usual`.
inline Column spelling_of(const char* usual, const char* name) {
  Column column(name);
  column.read_as = usual;
  return column;
}

// How much a record of some form says that its task is the one meant, if the job names none.
enum class Evidence : uint8_t { none, weak, strong };

// One set of columns that a task takes.
struct ColumnForm {
  Form form = Form::other;
  std::vector<Column> inputs;   // required
  std::vector<Column> answers;  // required too
  std::vector<Column> optional;
  std::vector<Column> extras;  // optional, and not read if dataset.ignore_columns has "*"
  Evidence evidence = Evidence::none;
  std::string_view refusal;  // if not empty, a record of this form gets this error

  bool has(std::string_view name) const;
};

class ColumnMatcher;

struct Columns {
  std::vector<ColumnForm> forms;  // a record has the first that fits it

  // For errors: "this record has no WANTED", and "TASK needs a table with USUAL".
  std::string_view wanted;
  std::string_view usual;
  // How to mend a record that has no form; see column_advice.h. It may say nothing.
  std::string (*advise)(const DataRecord& record, const ColumnMatcher& matcher) = nullptr;
};

// A record's columns under our names. It points into the record, and into its matcher.
struct MatchedRecord {
  Form form;
  const ColumnForm* declared;
  FilePlace place;
  std::map<std::string_view, const Datum::Member*> columns;
  IgnoredNames ignored;
  const DataRecord* whole = nullptr;
  std::string_view default_system;

  // For a column that the form requires.
  const Datum::Member& at(std::string_view our_name) const { return *columns.at(our_name); }
  // Null for an optional column that the record lacks, or leaves empty.
  const Datum::Member* find(std::string_view our_name) const;
};

// An empty row of a spreadsheet, after it was exported.
bool is_blank(const DataRecord& record);

// Whether two names of columns differ only in letter case, and in spaces, `-` and `_`.
bool are_alike(std::string_view first, std::string_view second);

class ColumnMatcher {
 public:
  // The task outlives it.
  ColumnMatcher(const DatasetOptions& options, const TaskData& task, Reading reading = Reading::examples);

  // Refuses a column that would change what should be learned, and that the form does not read.
  MatchedRecord match(const DataRecord& record, Findings& findings) const;

  // The form may be one that is refused. If none fits, the first gives null, and the second an error with advice.
  const ColumnForm* find_form(const DataRecord& record) const;
  const ColumnForm& form_of(const DataRecord& record) const;

  // Whether `find_form` would find one for a record with these columns.
  bool knows(std::span<const std::string> names) const;
  IsHeader header_test() const { return std::bind_front(&ColumnMatcher::knows, this); }

  const TaskData& task() const { return *task_; }

  // By way of dataset.columns. Null if the record lacks it.
  const Datum::Member* find(const DataRecord& record, std::string_view our_name) const;

 private:
  // The name that one of ours has in the files, or nothing if it has none.
  std::optional<std::string_view> their_name(std::string_view our_name) const;
  const Datum::Member* find_under_any_name(const DataRecord& record, std::string_view our_name) const;

  const TaskData* task_;
  Reading reading_;
  bool names_task_;
  Columns declared_;
  std::vector<std::string> ignored_;
  std::string system_;
  std::vector<RewardSpec> rewards_;
  std::map<std::string, std::string, std::less<>> mapping_;
  std::vector<std::string> mapped_;     // our names in the mapping that a record must have; a query needs no answers
  std::vector<ColumnForm> candidates_;  // the forms that have all of those
};

}  // namespace redco
