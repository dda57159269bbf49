// The classes of a dataset: how records spell them, and which id each one gets.
#pragma once

#include <map>

#include "core/data/examples/columns.h"
#include "core/data/readers/files.h"

namespace redco {

// The name under which a MatchedRecord has a column with any number of classes.
constexpr const char* kLabelSetColumn = "label_set";

class Classes {
 public:
  Classes() = default;
  // With `are_numbered`, a label that is a whole number is its own id.
  Classes(std::vector<std::string> names, bool are_numbered);

  const std::vector<std::string>& names() const { return names_; }
  bool are_numbered() const { return are_numbered_; }

  // The id of the record's `label`, or those of its list of `labels`, in which kIgnoredLabel stays as it is.
  // A label that is not among the classes is an error.
  std::vector<int32_t> ids_of(const MatchedRecord& record) const;

 private:
  std::vector<std::string> names_;
  bool are_numbered_ = false;
  std::map<std::string, int32_t> ids_;  // by their names in NFC
};

// Reads every label, since an id depends on all the names. `progress` may be empty, and hears only that work goes on.
Classes find_classes(const DatasetOptions& options, const TaskData& task, std::span<const DataFile> files,
                     Findings& findings, const PreparationProgress& progress);

}  // namespace redco
