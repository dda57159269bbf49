// Turns tables and folders of images into a file of numbers, row after row, for a user's own module.
#pragma once

#include "core/data/dense/data.h"
#include "core/data/readers/files.h"

namespace redco {

struct TableLayout {
  int64_t rows = 0;
  int64_t row_words = 0;
  std::map<std::string, std::vector<std::string>> images;  // for each field that has them, each row's path
};

std::vector<DataFile> find_dense_tables(const DenseOptions& options, const Notify& notify);

TableLayout convert_tables(std::span<const DataFile> tables, const DenseOptions& options, const Path& target,
                           DenseFacts& facts);
bool holds_table(const Path& file, const TableLayout& layout);
DenseFile open_converted(const Path& file, const TableLayout& layout, const DenseOptions& options);

// The lengths of its nested lists.
std::vector<int64_t> sizes_in_first_record(const DenseOptions& options, const DenseField& field);

}  // namespace redco
