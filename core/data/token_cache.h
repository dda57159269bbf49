// The file that holds a prepared dataset: a header, each row's tokens, an index of the rows, and the summary.
#pragma once

#include <memory>

#include "core/data/dataset_types.h"

namespace redco {

class TokenCache {
 public:
  // Null if the file is missing, of another version, or damaged. A large file is only spot-checked here.
  static std::shared_ptr<const TokenCache> open(const Path& path);

  const DatasetSummary& summary() const { return summary_; }
  int64_t row_length(int64_t index) const;

  // Checks the row against its checksum.
  Row row(int64_t index) const;

 private:
  bool load();
  std::optional<Row> intact_row(int64_t index) const;

  Path path_;
  std::shared_ptr<const void> mapping_;
  std::string_view bytes_;
  int64_t index_offset_ = 0;
  DatasetSummary summary_;
};

// Streams rows into a file beside `path`, which `finish` renames. An unfinished file is removed.
class TokenCacheWriter {
 public:
  // No other process may be writing under the same `aside` name.
  TokenCacheWriter(Path path, const Path& aside);
  TokenCacheWriter(const TokenCacheWriter&) = delete;
  TokenCacheWriter& operator=(const TokenCacheWriter&) = delete;
  ~TokenCacheWriter();

  void add(const Row& row);
  void finish(const DatasetSummary& summary);

 private:
  struct BufferedFile {
    File file;
    std::string buffer = {};
    int64_t size_bytes = 0;

    void append(std::string_view bytes);
    void flush();
  };

  Path path_;
  BufferedFile body_;
  BufferedFile index_;  // spooled apart, since its place is known only at the end
};

}  // namespace redco
