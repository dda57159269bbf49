// Turns files, folders and globs into the list of data files, each with its format.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/base/file.h"

namespace redco {

// `lines` is text with a record on each line. `format_of` never gives it or `image`: the caller chooses those.
enum class Format { text, jsonl, json, csv, tsv, parquet, lines, image };

struct DataFile {
  Path path;
  Format format = Format::text;
  int64_t size_bytes = 0;
  std::optional<std::string> encoding;  // the value of dataset.encoding
  bool as_is = false;                   // and of dataset.as_is
  int64_t first_record = 0;             // only these of a table are read
  int64_t end_record = INT64_MAX;
};

inline bool is_text(const DataFile& file) { return file.format == Format::text; }

// By the name's ending, before any .gz or .zst.
Format format_of(const Path& path);

// Whether a file of a published data set holds data, going by its name alone.
bool is_named_like_data(const Path& path);

// In the order of `paths`, and sorted by name within each. Folders and globs leave out hidden, empty and binary files.
std::vector<DataFile> find_data_files(std::span<const Path> paths, const Notify& notify,
                                      const std::optional<std::string>& encoding = {});

bool is_named_like_image(const Path& path);

// Likewise for PNG and JPEG files, and for tables that are named outright, which list images.
std::vector<DataFile> find_image_files(std::span<const Path> paths, const Notify& notify,
                                       const std::optional<std::string>& encoding = {});

// For the images of a folder, which holds either just them or one folder of them for each class.
void keep_images_in_classes(const Path& folder, std::vector<DataFile>& images, const Notify& notify);

int64_t total_bytes(std::span<const DataFile> files);

// Changes with the files' names and contents. Large data is known by its `file_stamp`, and is not read;
// images by their sizes alone, since the token cache watches those that its rows name.
uint64_t fingerprint(std::span<const DataFile> files);

}  // namespace redco
