// Cuts data files into chunks that threads can tokenize apart. The same files always give the same chunks.
#pragma once

#include <exception>

#include "core/data/examples/encoder.h"
#include "core/data/readers/files.h"

namespace redco {

// Between two chunks.
struct ChunkPosition {
  int64_t file = 0;
  int64_t chunks = 0;  // of that file, before this place
};

struct Chunk {
  std::optional<TextPassage> passage;  // of plain text
  std::vector<DataRecord> records;     // of a table
  Findings findings;
  ChunkPosition end;
  int64_t done_bytes = 0;  // of all the files, with this chunk
};

// All that it is given outlives it.
class ChunkReader {
 public:
  // With `sample_bytes`, it reads only about that much, from the starts of files spread over the list.
  ChunkReader(std::span<const DataFile> files, IsHeader is_header, TokenizerLoader& loader,
              std::optional<int64_t> sample_bytes);

  // Before the first chunk. A compressed file can only be read from its start, so all files are.
  void skip_to(ChunkPosition position);

  std::optional<Chunk> next();

 private:
  bool open_next_file();
  void open_table(const DataFile& file, Findings& findings);
  // Each returns how far into the file it has come, or nothing at its end.
  std::optional<int64_t> read_passage(const DataFile& file, Chunk& chunk);
  std::optional<int64_t> read_records(Chunk& chunk);

  std::span<const DataFile> files_;
  IsHeader is_header_;
  TokenizerLoader& loader_;
  std::optional<Tokenizer> tokenizer_;

  std::optional<double> sample_rate_;
  double earned_bytes_ = 0;
  int64_t allowed_bytes_ = 0;  // of this file

  ChunkPosition position_;
  int64_t done_bytes_ = 0;  // of the files before this one
  std::optional<TextFile> text_;
  NextRecord next_record_;
  size_t overlap_tokens_ = 0;
  std::exception_ptr failure_;  // thrown once the records before it have been handed out
};

// As the `datasets` package reads it: a table's first row is its header, and each line of a text is a record.
DataFile file_of(const FileRange& range, const std::optional<std::string>& encoding);

int64_t count_records(const DataFile& file);

// Parses the records of files that are not plain text, in order, for as long as `visit` returns true.
void visit_records(std::span<const DataFile> files, const IsHeader& is_header, Findings& findings,
                   const std::function<bool(const DataRecord& record)>& visit);

}  // namespace redco
