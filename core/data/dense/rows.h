// The rows of a user's own module: columns of numbers that stay in their files, and are mapped.
#pragma once

#include <map>
#include <span>

#include "core/base/array.h"
#include "core/data/dense_field.h"

namespace redco {

// One column of one file.
struct DenseColumn {
  Array array;                      // its first dimension counts the rows
  std::vector<std::string> images;  // if it has any, its elements are indices into these paths
};

struct DenseFile {
  Path path;
  int64_t rows = 0;
  std::map<std::string, DenseColumn> columns;  // by the module's names
};

class DenseRows {
 public:
  explicit DenseRows(std::vector<DenseFile> files);

  int64_t count() const { return ends_.back(); }
  std::span<const DenseFile> files() const { return files_; }

  // A row's elements as a batch holds them: integers, or the bits of floats. Any thread may call this.
  void fill(const DenseField& field, int64_t row, std::span<int32_t> words) const;

  // The files of a row's images, by their columns.
  std::map<std::string, std::string> images_of(int64_t row) const;

  bool has_images(const DenseField& field) const { return !files_[0].columns.at(field.name).images.empty(); }

 private:
  std::vector<DenseFile> files_;
  std::vector<int64_t> ends_;
};

// Why the module cannot take these values as a row of the field. Empty if it can.
std::string describe_bad_row(const DenseField& field, std::span<const double> values);

// Whether a zero stands between two other values.
bool has_gap(std::span<const double> mask);

}  // namespace redco
