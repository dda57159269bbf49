// Reads the records of a table. What comes after knows nothing of the file's format.
#pragma once

#include <optional>
#include <span>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/data/readers/text_file.h"
#include "core/text/cells.h"

namespace redco {

constexpr int64_t kLargestRecordBytes = 64 * kMiB;

struct DataRecord {
  Datum::Map columns;
  FilePlace place;
  std::string json;  // if not empty, the columns are still in here: parsing is left to the thread that tokenizes
  int64_t size_bytes = 0;
  int64_t end_offset_bytes = 0;  // about how far into the file it ends
};

// Gives nothing at the end of the table. The file or path that it was made from outlives it.
using NextRecord = std::function<std::optional<DataRecord>()>;

// One list of objects, or objects one after another. With `is_one_on_each_line` a broken one ends at its line.
NextRecord read_json_records(TextFile& file, bool is_one_on_each_line);
void parse_columns(DataRecord& record);

// Whether these names are those of a kind of data, which tells the header from a title above it.
using IsHeader = std::function<bool(std::span<const std::string> names)>;
// With `as_is`, quotes and the rows above the header are believed, however they look.
NextRecord read_csv_records(TextFile& file, char usual_delimiter, bool as_is, const IsHeader& is_header,
                            const Notify& notify);

NextRecord read_parquet_records(const Path& path);
int64_t count_parquet_records(const Path& path);

// Each line is a `text`. Blank lines at the end of the file are not records.
NextRecord read_line_records(TextFile& file);

// One record: the `image`, and the name of its folder as the `label`.
NextRecord read_image_record(const Path& path);

// Refuses a table that was pasted with its ``` line. Nothing of the file has been consumed yet.
void refuse_markdown_fence(const TextFile& file);

// Extends the window, for a record that starts it and is not yet whole. `hint` says why it may seem so large.
void read_more_of_record(TextFile& file, std::string_view hint);
void check_record_size(const FilePlace& place, size_t bytes, std::string_view hint);

}  // namespace redco
