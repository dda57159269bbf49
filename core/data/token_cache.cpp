#include "core/data/token_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/units.h"

namespace redco {
namespace {

// Numbers are in the machine's own byte order, so on a machine of the other order this does not match.
constexpr uint64_t kMagicAndVersion = 0x01'00'00'6f'63'64'65'72;  // "redco", then the layout's version

constexpr int64_t kBufferBytes = kMiB;
constexpr int64_t kCheckedOnOpenBytes = 32 * kMiB;
constexpr int64_t kSpotChecks = 256;

struct Header {
  uint64_t magic_and_version;
  int64_t index_offset;
  int64_t summary_offset;
  uint64_t summary_checksum;
};

// A row's labels follow its ids, and are stored only if they differ.
struct IndexEntry {
  int64_t offset;
  uint32_t length : 31;
  uint32_t has_labels : 1;
  uint32_t checksum;
};
static_assert(sizeof(IndexEntry) == 16);

template <typename Plain>
std::string_view bytes_of(std::span<const Plain> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename Plain>
std::string_view bytes_of(const Plain& value) {
  return bytes_of(std::span<const Plain>(&value, 1));
}

template <typename Plain>
Plain read_plain(std::string_view bytes, int64_t offset) {
  ensure(offset + sizeof(Plain) <= bytes.size(), "read past the end of the token cache");
  Plain value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

uint32_t checksum_of(const Row& row, bool has_labels) {
  const uint64_t of_ids = hash_bytes(bytes_of(row.input_ids));
  return static_cast<uint32_t>(has_labels ? hash_bytes(bytes_of(row.labels), of_ids) : of_ids);
}

struct FixedSummary {
  DatasetTotals totals;
  int64_t files;
  int64_t max_length;
  int64_t longest_row;
  int64_t end_token;  // negative: none
};

std::string serialize(const DatasetSummary& summary) {
  std::string bytes(bytes_of(FixedSummary{summary.totals, summary.files, summary.max_length, summary.longest_row,
                                          summary.end_token.value_or(-1)}));
  for (const auto* list : {&summary.used_columns, &summary.ignored_columns, &summary.notes}) {
    bytes += bytes_of(list->size());
    for (const std::string& text : *list) bytes.append(bytes_of(text.size())).append(text);
  }
  return bytes;
}

DatasetSummary deserialize(std::string_view bytes) {
  const auto take = [&](size_t count) {
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(taken.size());
    return taken;
  };
  const auto take_size = [&] { return read_plain<size_t>(take(sizeof(size_t)), 0); };
  const auto fixed = read_plain<FixedSummary>(take(sizeof(FixedSummary)), 0);
  DatasetSummary summary{
      .totals = fixed.totals, .files = fixed.files, .max_length = fixed.max_length, .longest_row = fixed.longest_row};
  if (fixed.end_token >= 0) summary.end_token = static_cast<int32_t>(fixed.end_token);
  for (auto* list : {&summary.used_columns, &summary.ignored_columns, &summary.notes}) {
    for (size_t left = take_size(); left > 0; --left) list->emplace_back(take(take_size()));
  }
  return summary;
}

void remove_quietly(const Path& path) {
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
}

}  // namespace

std::shared_ptr<const TokenCache> TokenCache::open(const Path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return nullptr;
  const File file(path, File::Mode::read);
  const size_t size = file.size_bytes();
  if (size < sizeof(Header)) return nullptr;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) {
    fail_run("{}: cannot map it: {}; set cache_dir to another disk", path.string(), std::strerror(errno));
  }
  auto cache = std::make_shared<TokenCache>();
  cache->path_ = path;
  cache->mapping_ = std::shared_ptr<void>(address, [size](void* mapped) { ::munmap(mapped, size); });
  cache->bytes_ = {static_cast<const char*>(address), size};
  return cache->load() ? cache : nullptr;
}

bool TokenCache::load() {
  const auto header = read_plain<Header>(bytes_, 0);
  if (header.magic_and_version != kMagicAndVersion) return false;
  if (header.summary_offset < 0 || header.summary_offset > std::ssize(bytes_)) return false;
  const std::string_view summary = bytes_.substr(header.summary_offset);
  if (hash_bytes(summary, header.index_offset) != header.summary_checksum) return false;
  summary_ = deserialize(summary);
  index_offset_ = header.index_offset;

  const int64_t stride = std::ssize(bytes_) <= kCheckedOnOpenBytes ? 1 : ceil_div(summary_.totals.rows, kSpotChecks);
  for (int64_t index = summary_.totals.rows - 1; index >= 0; index -= stride) {
    if (!intact_row(index)) return false;
  }
  return true;
}

int64_t TokenCache::row_length(int64_t index) const {
  ensure(index >= 0 && index < summary_.totals.rows, "row {} of {}", index, summary_.totals.rows);
  return read_plain<IndexEntry>(bytes_, index_offset_ + index * sizeof(IndexEntry)).length;
}

Row TokenCache::row(int64_t index) const {
  ensure(index >= 0 && index < summary_.totals.rows, "row {} of {}", index, summary_.totals.rows);
  if (const std::optional<Row> row = intact_row(index)) return *row;
  remove_quietly(path_);
  fail_run("{}: this token cache is damaged; run again to rebuild it", path_.string());
}

std::optional<Row> TokenCache::intact_row(int64_t index) const {
  const auto entry = read_plain<IndexEntry>(bytes_, index_offset_ + index * sizeof(IndexEntry));
  const size_t length = entry.length;
  const size_t labels_start = entry.has_labels != 0 ? length : 0;
  const auto row_bytes = static_cast<int64_t>((labels_start + length) * sizeof(int32_t));
  if (entry.offset < 0 || entry.offset > index_offset_ - row_bytes || entry.offset % sizeof(int32_t) != 0) {
    return std::nullopt;
  }
  const auto* ids = reinterpret_cast<const int32_t*>(bytes_.data() + entry.offset);
  const Row row{{ids, length}, {ids + labels_start, length}};
  if (checksum_of(row, entry.has_labels != 0) != entry.checksum) return std::nullopt;
  return row;
}

void TokenCacheWriter::BufferedFile::append(std::string_view bytes) {
  buffer += bytes;
  size_bytes += std::ssize(bytes);
  if (std::ssize(buffer) >= kBufferBytes) flush();
}

void TokenCacheWriter::BufferedFile::flush() {
  file.write_at(size_bytes - std::ssize(buffer), buffer.data(), std::ssize(buffer));
  buffer.clear();
}

TokenCacheWriter::TokenCacheWriter(Path path, const Path& aside)
    : path_(std::move(path)),
      body_{File(aside, File::Mode::create)},
      index_{File(aside.string() + "-index", File::Mode::create)} {
  body_.append(bytes_of(Header{}));
}

TokenCacheWriter::~TokenCacheWriter() {
  remove_quietly(body_.file.path());
  remove_quietly(index_.file.path());
}

void TokenCacheWriter::add(const Row& row) {
  const bool has_labels = !std::ranges::equal(row.labels, row.input_ids);
  index_.append(bytes_of(IndexEntry{body_.size_bytes, static_cast<uint32_t>(row.input_ids.size()), has_labels,
                                    checksum_of(row, has_labels)}));
  body_.append(bytes_of(row.input_ids));
  if (has_labels) body_.append(bytes_of(row.labels));
}

void TokenCacheWriter::finish(const DatasetSummary& summary) {
  const int64_t index_offset = body_.size_bytes;
  index_.flush();
  std::string block;
  for (int64_t offset = 0; offset < index_.size_bytes; offset += kBufferBytes) {
    block.resize(std::min(kBufferBytes, index_.size_bytes - offset));
    index_.file.read_at(offset, block.data(), std::ssize(block));
    body_.append(block);
  }
  const std::string summary_bytes = serialize(summary);
  const Header header{kMagicAndVersion, index_offset, body_.size_bytes, hash_bytes(summary_bytes, index_offset)};
  body_.append(summary_bytes);
  body_.flush();
  body_.file.write_at(0, &header, sizeof header);
  body_.file.sync();

  std::error_code error;
  std::filesystem::rename(body_.file.path(), path_, error);
  if (error) fail_run("{}: cannot write it: {}", path_.string(), error.message());
}

}  // namespace redco
