// Finds our columns in a record, and from them what is to be learned.
#pragma once

#include "core/data/dataset_types.h"
#include "core/data/records.h"

namespace redco {

enum class Form { token_ids, text };

// A record's columns under our names. It points into the record.
struct MatchedRecord {
  Form form;
  Place place;
  std::map<std::string_view, const Datum::Member*> columns;

  // Null for an optional column that the record lacks.
  const Datum::Member* find(std::string_view our_name) const;
};

struct ColumnForm;

class ColumnMatcher {
 public:
  explicit ColumnMatcher(const DatasetOptions& options);

  MatchedRecord match(const Record& record);

  // Over all the records so far, as the files spell them.
  const std::vector<std::string>& used() const { return used_; }
  std::vector<std::string> ignored() const;

 private:
  const Datum::Member* find(const Record& record, std::string_view our_name) const;
  const ColumnForm& form_of(const Record& record) const;

  std::map<std::string, std::string, std::less<>> mapping_;
  std::vector<const ColumnForm*> candidates_;
  std::vector<std::string> used_;
  std::vector<std::string> seen_;
};

}  // namespace redco
