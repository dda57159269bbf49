// Opens and checks the data of a user's own module: files of arrays, tables of numbers and lists, and images.
#pragma once

#include <memory>

#include "core/base/error.h"
#include "core/data/dense/rows.h"

namespace redco {

struct DenseOptions {
  std::vector<Path> paths;  // files, folders and globs
  std::vector<DenseField> fields;
  std::map<std::string, std::string> columns;  // the module's names to the files'
  std::optional<std::string> encoding;
  std::vector<std::string> class_names;  // of the data that is trained on, if this is other data
  Path cache_dir;                        // empty: files of arrays are checked each time

  const std::string& column_of(const DenseField& field) const {
    return columns.contains(field.name) ? columns.at(field.name) : field.name;
  }
};

// What one pass over the files finds.
struct DenseFacts {
  uint64_t digest = 0;
  bool masks_have_gaps = false;
  std::vector<std::string> class_names;  // where a table names the classes in a column of ids: by id
  std::vector<std::string> ignored_columns;
  std::string first_not_finite;  // a note on where that is, or empty. A module may mask such numbers itself
};

struct DenseData {
  std::shared_ptr<const DenseRows> rows;
  DenseFacts facts;
};

// The first call checks every row, and turns a table into numbers in the cache.
DenseData open_dense_data(const DenseOptions& options, const Notify& notify);

// Of the first row, for each field that has a dynamic axis.
std::map<std::string, std::vector<int64_t>> find_row_sizes(const DenseOptions& options);

}  // namespace redco
