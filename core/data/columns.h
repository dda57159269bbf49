// Finds our columns in a record, and from them what is to be learned.
#pragma once

#include "core/data/dataset_types.h"
#include "core/data/findings.h"
#include "core/data/records.h"

namespace redco {

enum class Form { token_ids, chat, prompt_and_completion, instruction, text, image };

// A query is an example that needs no answer.
enum class Reading { examples, queries };

// A record's columns under our names. It points into the record.
struct MatchedRecord {
  Form form;
  FilePlace place;
  std::map<std::string_view, const Datum::Member*> columns;

  // For a column that the form requires.
  const Datum::Member& at(std::string_view our_name) const { return *columns.at(our_name); }
  // Null for an optional column that the record lacks, or leaves empty.
  const Datum::Member* find(std::string_view our_name) const;
};

// Null unless there is such a member, in any letter case and with any spaces around it. An exact spelling wins.
const Datum::Member* find_in_any_case(const Datum::Map& members, std::string_view name, const FilePlace& place);

// An empty row of a spreadsheet, after it was exported.
bool is_blank(const DataRecord& record);

struct ColumnForm;

class ColumnMatcher {
 public:
  // If the options name no task, a record with a class is refused where `task` has no use for one.
  ColumnMatcher(const DatasetOptions& options, TaskKind task, Reading reading = Reading::examples);

  MatchedRecord match(const DataRecord& record, Findings& findings) const;

  // Whether the record's form has a class, be it one that is refused.
  bool finds_label(const DataRecord& record) const;

  // Whether a record with these columns has a known form, be it one that is refused.
  bool knows(std::span<const std::string> names) const;

 private:
  // The name that one of ours has in the files, or nothing if it has none.
  std::optional<std::string_view> their_name(std::string_view our_name) const;
  const Datum::Member* find(const DataRecord& record, std::string_view our_name) const;
  const ColumnForm& form_of(const DataRecord& record) const;
  [[noreturn]] void fail_without_form(const DataRecord& record) const;
  std::string suggest_columns(const DataRecord& record) const;

  TaskKind task_;
  Reading reading_;
  std::map<std::string, std::string, std::less<>> mapping_;
  std::vector<const ColumnForm*> candidates_;
};

}  // namespace redco
