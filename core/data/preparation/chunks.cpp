#include "core/data/preparation/chunks.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/data/readers/csv_row.h"

namespace redco {
namespace {

constexpr int64_t kChunkBytes = 64 * kKiB;
constexpr int64_t kLeastSampleBytes = 128 * kKiB;  // of one file

// A table under another name would be learned with its brackets and its delimiters. Among other files, one line of JSON
// may just be part of a corpus.
void refuse_table_as_text(const TextFile& text, bool is_only_file, const IsHeader& is_header) {
  const std::string_view line = text.window().substr(0, text.window().find('\n'));
  const auto refuse = [&](std::string_view format) {
    fail_at({&text.path(), 1},
            fmt::format("this file holds a table, and its name makes it plain text; name it *.{}, or to "
                        "train on it as it is written, put an empty line at its start",
                        format));
  };
  const bool has_second_object = text.window().substr(line.size()).starts_with("\n{\"");
  if (line.starts_with("{\"") && trimmed(line).ends_with('}') && (is_only_file || has_second_object)) refuse("jsonl");
  for (const char delimiter : {'\t', ',', ';'}) {
    const std::vector<std::string> names = parse_csv_row(line, true, {delimiter}).value_or(CsvRow{}).cells;
    const auto is_prose = [](const std::string& name) { return name.starts_with(' '); };
    if (names.size() > 1 && std::ranges::none_of(names, is_prose) && is_header(names))
      refuse(delimiter == '\t' ? "tsv" : "csv");
  }
}

// The file's size stands for the range alone.
NextRecord within_range(NextRecord next, const DataFile& file) {
  return [next = std::move(next), &file, index = int64_t{0}]() mutable -> std::optional<DataRecord> {
    while (index < file.first_record && next()) ++index;
    std::optional<DataRecord> record = index++ < file.end_record ? next() : std::nullopt;
    const double share =
        static_cast<double>(index - file.first_record) / static_cast<double>(file.end_record - file.first_record);
    if (record) record->end_offset_bytes = static_cast<int64_t>(share * static_cast<double>(file.size_bytes));
    return record;
  };
}

}  // namespace

ChunkReader::ChunkReader(std::span<const DataFile> files, IsHeader is_header, TokenizerLoader& loader,
                         std::optional<int64_t> sample_bytes)
    : files_(files), is_header_(std::move(is_header)), loader_(loader) {
  if (sample_bytes) sample_rate_ = static_cast<double>(*sample_bytes) / static_cast<double>(total_bytes(files));
}

void ChunkReader::skip_to(ChunkPosition position) {
  position_.file = position.file;
  done_bytes_ = total_bytes(files_.first(position.file));
  for (int64_t chunk = 0; chunk < position.chunks; ++chunk) next();
}

// In a sample, each file adds its share to a budget of bytes. A file is read once the budget makes it worth opening.
bool ChunkReader::open_next_file() {
  for (; position_.file < std::ssize(files_); ++position_.file) {
    const int64_t size_bytes = files_[position_.file].size_bytes;
    allowed_bytes_ = std::numeric_limits<int64_t>::max();
    if (!sample_rate_) return true;
    earned_bytes_ += *sample_rate_ * static_cast<double>(size_bytes);
    allowed_bytes_ = static_cast<int64_t>(earned_bytes_) - done_bytes_;
    if (done_bytes_ == 0 || allowed_bytes_ >= std::min(size_bytes, kLeastSampleBytes)) return true;
  }
  return false;
}

std::optional<Chunk> ChunkReader::next() {
  if (failure_) std::rethrow_exception(failure_);
  const bool opens_file = position_.chunks == 0;
  if (opens_file && !open_next_file()) return std::nullopt;
  const DataFile& file = files_[position_.file];
  Chunk chunk;
  if (opens_file && file.format != Format::parquet && file.format != Format::image) {
    text_.emplace(file.path, file.encoding);
  }
  if (opens_file && file.format != Format::text) open_table(file, chunk.findings);

  const std::optional<int64_t> offset = file.format == Format::text ? read_passage(file, chunk) : read_records(chunk);
  chunk.done_bytes = done_bytes_ + offset.value_or(file.size_bytes);
  ++position_.chunks;
  if (!offset || *offset >= allowed_bytes_) {
    position_ = {position_.file + 1};
    done_bytes_ = chunk.done_bytes;
    next_record_ = nullptr;
    text_.reset();
  }
  chunk.end = position_;
  return chunk;
}

void ChunkReader::open_table(const DataFile& file, Findings& findings) {
  if (!text_) {
    next_record_ = file.format == Format::image ? read_image_record(file.path) : read_parquet_records(file.path);
  } else if (file.format == Format::lines) {
    next_record_ = read_line_records(*text_);
  } else if (file.format == Format::jsonl || file.format == Format::json) {
    next_record_ = read_json_records(*text_, file.format == Format::jsonl);
  } else {
    next_record_ = read_csv_records(*text_, file.format == Format::tsv ? '\t' : ',', file.as_is, is_header_,
                                    [&](const std::string& note) { findings.note(note); });
  }
  if (file.end_record < INT64_MAX) next_record_ = within_range(std::move(next_record_), file);
}

std::optional<int64_t> ChunkReader::read_passage(const DataFile& file, Chunk& chunk) {
  if (!text_) fail_internal("no file is open");
  TextFile& text = *text_;
  const bool opens_file = position_.chunks == 0;
  std::optional<Seam> seam;
  do {
    read_more_of_record(text, "the tokenizer finds no place to cut this text; put a line break into it");
    if (text.is_at_end()) break;
    seam = (tokenizer_ ? *tokenizer_ : tokenizer_.emplace(loader_.copy())).find_seam(text.window());
  } while (!seam);
  if (text.window().empty()) return std::nullopt;
  if (opens_file && !file.as_is) refuse_table_as_text(text, files_.size() == 1, is_header_);
  chunk.passage = {.text = std::string(seam ? text.window().substr(0, seam->cut) : text.window()),
                   .place = {&file.path, text.line()},
                   .overlap_tokens = opens_file ? 0 : overlap_tokens_,
                   .opens_file = opens_file,
                   .closes_file = !seam};
  if (!seam) return std::nullopt;
  overlap_tokens_ = seam->overlap_tokens;
  text.consume(seam->overlap_begin);
  return text.offset_bytes();
}

std::optional<int64_t> ChunkReader::read_records(Chunk& chunk) {
  constexpr int64_t kBytesOfEmptyRecord = 16;
  try {
    for (int64_t bytes = 0; bytes < kChunkBytes; bytes += kBytesOfEmptyRecord + chunk.records.back().size_bytes) {
      std::optional<DataRecord> record = next_record_();
      if (!record) return std::nullopt;
      // The file's own path goes when it is closed.
      record->place.path = &files_[position_.file].path;
      chunk.records.push_back(*std::move(record));
    }
  } catch (const Error&) {
    if (chunk.records.empty()) throw;
    failure_ = std::current_exception();
  }
  return chunk.records.back().end_offset_bytes;
}

DataFile file_of(const FileRange& range, const std::optional<std::string>& encoding) {
  DataFile file = (is_named_like_image(range.path) ? find_image_files : find_data_files)({&range.path, 1}, ignore_note,
                                                                                         encoding)[0];
  if (file.format == Format::text) file.format = Format::lines;
  file.as_is = true;
  file.first_record = range.first;
  file.end_record = range.end;
  if (range.end < INT64_MAX)
    file.size_bytes = 1 + static_cast<int64_t>(__int128{file.size_bytes} * (range.end - range.first) / range.count);
  return file;
}

int64_t count_records(const DataFile& file) {
  if (file.format == Format::parquet) return count_parquet_records(file.path);
  TokenizerLoader no_tokenizer({});
  ChunkReader reader(
      {&file, 1}, [](std::span<const std::string> /*names*/) { return false; }, no_tokenizer, std::nullopt);
  int64_t count = 0;
  while (const std::optional<Chunk> chunk = reader.next()) count += std::ssize(chunk->records);
  return count;
}

void visit_records(std::span<const DataFile> files, const IsHeader& is_header, Findings& findings,
                   const std::function<bool(const DataRecord& record)>& visit) {
  TokenizerLoader no_tokenizer({});
  ChunkReader reader(files, is_header, no_tokenizer, std::nullopt);
  while (std::optional<Chunk> chunk = reader.next()) {
    findings.add(chunk->findings);
    for (DataRecord& record : chunk->records) {
      parse_columns(record);
      if (!visit(record)) return;
    }
  }
}

}  // namespace redco
