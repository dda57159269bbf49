#include "core/data/files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/base/encoding.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/byte_reader.h"
#include "core/data/letter_case.h"

namespace redco {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostHashedBytes = 64 * kMiB;
constexpr int64_t kOpeningBytes = 8 * kKiB;

// In lower case, and without the ending of a compressed file.
Path plain_name(const Path& path) {
  const Path name = to_lower(path.filename().string());
  const Path ending = name.extension();
  return ending == ".gz" || ending == ".gzip" || ending == ".zst" || ending == ".zstd" ? name.stem() : name;
}

bool is_among(const Path& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name.string()) != names.end();
}

// What to do about a kind of file that may hold data, and that is not read. Empty for all others.
std::string_view remedy_for(const Path& path) {
  const Path ending = plain_name(path).extension();
  if (is_among(ending, {".xlsx", ".xls", ".xlsm", ".ods", ".numbers"})) return "save the sheet as CSV";
  if (is_among(ending, {".arrow", ".feather", ".pkl"})) return "save the table as JSONL, as Dataset.to_json does";
  if (is_among(ending, {".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar"})) return "unpack it first";
  if (is_among(ending, {".pdf", ".doc", ".docx", ".odt", ".rtf"})) return "save it as plain text";
  return "";
}

DataFile describe(const Path& path) { return {path, format_of(path), File(path, File::Mode::read).size_bytes()}; }

DataFile describe_named(const Path& path) {
  if (const std::string_view remedy = remedy_for(path); !remedy.empty()) {
    fail_input("{}: {} files are not read; {}", path.string(), plain_name(path).extension().string(), remedy);
  }
  return describe(path);
}

bool is_binary(const DataFile& file) {
  return !remedy_for(file.path).empty() || !looks_like_text(ByteReader(file.path).read(kOpeningBytes));
}

bool is_about_the_data(const Path& path) {
  const Path name = plain_name(path);
  return is_among(name, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}) ||
         (format_of(path) == Format::text && is_among(name.stem(), {"readme", "license", "licence"}));
}

fs::file_type type_of(const Path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

std::vector<Path> entries_matching(const Path& folder, const char* pattern) {
  const Path opened = folder.empty() ? "." : folder;
  std::vector<Path> entries;
  if (type_of(opened) != fs::file_type::directory) return entries;
  std::error_code error;
  for (fs::directory_iterator entry(opened, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const Path name = entry->path().filename();
    if (::fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0) entries.push_back(folder / name);
  }
  if (error) fail_input("{}: cannot list this folder: {}", opened.string(), error.message());
  return entries;
}

// Adds the files that the rest of a glob names below `path`. A folder stands for all the files in it.
void expand(const Path& path, std::span<const Path> rest, std::set<std::string>& found) {
  // Going down does not follow links to folders, which may form a loop.
  const auto descend = [&] {
    for (const Path& entry : entries_matching(path, "*")) {
      if (type_of(entry) != fs::file_type::directory || !fs::is_symlink(entry)) expand(entry, rest, found);
    }
  };
  if (rest.empty()) {
    if (type_of(path) == fs::file_type::regular) found.insert(path.string());
    descend();
  } else if (rest[0] == "**") {
    expand(path, rest.subspan(1), found);
    if (rest.size() > 1) descend();
  } else if (type_of(path / rest[0]) != fs::file_type::not_found) {
    expand(path / rest[0], rest.subspan(1), found);
  } else if (rest[0].string().find_first_of("*?[") != std::string::npos) {
    for (const Path& entry : entries_matching(path, rest[0].c_str())) expand(entry, rest.subspan(1), found);
  }
}

[[noreturn]] void fail_missing(const Path& path) {
  if (path.string().find_first_of("*?[") != std::string::npos) fail_input("{}: no file matches this", path.string());
  std::vector<std::string> neighbours;
  for (const Path& entry : entries_matching(path.parent_path(), "*")) neighbours.push_back(entry.filename().string());
  const std::optional<std::string> near = nearest_word(path.filename().string(), neighbours);
  fail_input("{}: there is no such file or folder{}", path.string(),
             near ? fmt::format("; did you mean '{}'?", *near) : "");
}

std::vector<DataFile> search(const Path& pattern, const Notify& notify) {
  std::set<std::string> found;
  expand({}, std::vector<Path>(pattern.begin(), pattern.end()), found);
  if (found.empty() && type_of(pattern) == fs::file_type::not_found) fail_missing(pattern);

  std::vector<DataFile> files;
  for (const std::string& path : found) files.push_back(describe(path));
  std::erase_if(files, [](const DataFile& file) { return file.size_bytes == 0; });
  const bool has_tables = std::ranges::any_of(files, [](const DataFile& file) { return file.format != Format::text; });

  std::vector<DataFile> kept;
  std::vector<Path> left_out;
  for (const DataFile& file : files) {
    if ((file.format == Format::text && is_binary(file)) || (has_tables && is_about_the_data(file.path))) {
      left_out.push_back(file.path);
    } else {
      kept.push_back(file);
    }
  }
  if (kept.empty()) {
    for (const Path& path : left_out) describe_named(path);
    fail_input("{}: there is no text or table with anything in it here", pattern.string());
  }
  if (!left_out.empty()) {
    notify(fmt::format("{}: left out {} as not being data, starting with {}", pattern.string(),
                       counted(std::ssize(left_out), "file"), left_out[0].string()));
  }
  return kept;
}

}  // namespace

Format format_of(const Path& path) {
  const Path ending = plain_name(path).extension();
  if (is_among(ending, {".jsonl", ".ndjson", ".jsonlines"})) return Format::jsonl;
  if (ending == ".json") return Format::json;
  if (ending == ".csv") return Format::csv;
  if (is_among(ending, {".tsv", ".tab"})) return Format::tsv;
  return is_among(ending, {".parquet", ".pq"}) ? Format::parquet : Format::text;
}

bool is_named_like_data(const Path& path) {
  return (format_of(path) != Format::text || plain_name(path).extension() == ".txt") && !is_about_the_data(path);
}

std::vector<DataFile> find_data_files(std::span<const Path> paths, const Notify& notify) {
  if (paths.empty()) fail_input("the job has no dataset; set 'dataset' to a file, a folder or a glob");
  std::vector<DataFile> files;
  for (const Path& path : paths) {
    if (path.empty()) fail_input("a path of the dataset is empty");
    switch (type_of(path)) {
      case fs::file_type::regular:
      case fs::file_type::none: files.push_back(describe_named(path)); break;  // opening it names the cause
      case fs::file_type::directory:
      case fs::file_type::not_found:
        for (DataFile& file : search(path, notify)) files.push_back(std::move(file));
        break;
      default: fail_input("{}: a pipe or a device cannot be read twice; save the data to a file", path.string());
    }
  }
  return files;
}

int64_t total_bytes(std::span<const DataFile> files) {
  int64_t bytes = 0;
  for (const DataFile& file : files) bytes += file.size_bytes;
  return bytes;
}

uint64_t fingerprint(std::span<const DataFile> files) {
  const bool is_small = total_bytes(files) <= kMostHashedBytes;
  uint64_t hash = 0;
  std::string block;
  for (const DataFile& file : files) {
    const File opened(file.path, File::Mode::read);
    const int64_t size = opened.size_bytes();
    const int64_t time = is_small ? 0 : fs::last_write_time(file.path).time_since_epoch().count();
    hash = hash_bytes(fmt::format("{} {} {}", size, time, fs::absolute(file.path).lexically_normal().string()), hash);
    for (int64_t offset = 0; is_small && offset < size; offset += kMiB) {
      block.resize(std::min(kMiB, size - offset));
      opened.read_at(offset, block.data(), std::ssize(block));
      hash = hash_bytes(block, hash);
    }
  }
  return hash;
}

}  // namespace redco
