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
#include "core/data/letter_case.h"

namespace redco {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostHashedBytes = 64 * kMiB;
constexpr int64_t kOpeningBytes = 8 * kKiB;

struct UnbuiltFormat {
  std::string_view extension;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view kConvert = "save it as JSONL (.jsonl), with one JSON object on each line";
constexpr std::array<UnbuiltFormat, 7> kUnbuiltFormats{{{".json", "JSON", kConvert},
                                                        {".csv", "CSV", kConvert},
                                                        {".tsv", "TSV", kConvert},
                                                        {".parquet", "Parquet", kConvert},
                                                        {".arrow", "Arrow", kConvert},
                                                        {".gz", "gzip", "unpack it first"},
                                                        {".zst", "zstd", "unpack it first"}}};

Format format_of(const Path& path) {
  const std::string extension = to_lower(path.extension().string());
  for (const UnbuiltFormat& format : kUnbuiltFormats) {
    if (extension != format.extension) continue;
    fail_input("{}: {} files are not supported yet; {}", path.string(), format.name, format.remedy);
  }
  return extension == ".jsonl" || extension == ".ndjson" ? Format::jsonl : Format::text;
}

DataFile describe(const Path& path) { return {path, format_of(path), File(path, File::Mode::read).size_bytes()}; }

bool is_binary(const DataFile& file) {
  std::string opening(std::min(file.size_bytes, kOpeningBytes), '\0');
  File(file.path, File::Mode::read).read_at(0, opening.data(), std::ssize(opening));
  return !looks_like_text(opening);
}

bool is_about_the_data(const DataFile& file) {
  const std::string stem = to_lower(file.path.stem().string());
  return file.format == Format::text && (stem == "readme" || stem == "license" || stem == "licence");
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
    if ((file.format == Format::text && is_binary(file)) || (has_tables && is_about_the_data(file))) {
      left_out.push_back(file.path);
    } else {
      kept.push_back(file);
    }
  }
  if (kept.empty()) fail_input("{}: there is no text or JSONL file with anything in it here", pattern.string());
  if (!left_out.empty()) {
    notify(fmt::format("{}: left out {} as not being data, starting with {}", pattern.string(),
                       counted(std::ssize(left_out), "file"), left_out[0].string()));
  }
  return kept;
}

}  // namespace

std::vector<DataFile> find_data_files(std::span<const Path> paths, const Notify& notify) {
  if (paths.empty()) fail_input("the job has no dataset; set 'dataset' to a file, a folder or a glob");
  std::vector<DataFile> files;
  for (const Path& path : paths) {
    if (path.empty()) fail_input("a path of the dataset is empty");
    if (std::ranges::find(path, Path("hf:")) != path.end()) {
      fail_input("{}: hf:// data sets are not supported yet; download the files and give their path", path.string());
    }
    switch (type_of(path)) {
      case fs::file_type::regular:
      case fs::file_type::none: files.push_back(describe(path)); break;  // opening it names the cause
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
