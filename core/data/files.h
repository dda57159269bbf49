// Turns files, folders and globs into the list of data files, each with its format.
#pragma once

#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/base/file.h"

namespace redco {

enum class Format { text, jsonl, json, csv, tsv, parquet };

struct DataFile {
  Path path;
  Format format = Format::text;
  int64_t size_bytes = 0;
};

// By the name's ending, before any .gz or .zst.
Format format_of(const Path& path);

// Whether a file of a published data set holds data, going by its name alone.
bool is_named_like_data(const Path& path);

// In the order of `paths`, and sorted by name within each. Folders and globs leave out hidden, empty and binary files.
std::vector<DataFile> find_data_files(std::span<const Path> paths, const Notify& notify);

int64_t total_bytes(std::span<const DataFile> files);

// Changes with the files' names and contents. Large data is known by its sizes and times, and is not read.
uint64_t fingerprint(std::span<const DataFile> files);

}  // namespace redco
