#include "core/data/readers/files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/base/encoding.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/readers/byte_reader.h"
#include "core/data/readers/file_stamp.h"

namespace redco {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostHashedBytes = 64 * kMiB;
constexpr int64_t kOpeningBytes = 8 * kKiB;

// In lower case, and without the ending of a compressed file.
Path unpacked_name(const Path& path) {
  const Path name = to_lower(path.filename().string());
  const Path ending = name.extension();
  return ending == ".gz" || ending == ".gzip" || ending == ".zst" || ending == ".zstd" ? name.stem() : name;
}

bool is_named_among(const Path& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name.string()) != names.end();
}

// What to do about a kind of file that may hold data, and that is not read. Empty for all others.
std::string_view remedy_for(const Path& path) {
  const Path ending = unpacked_name(path).extension();
  if (is_named_among(ending, {".xlsx", ".xls", ".xlsm", ".ods", ".numbers"})) return "save the sheet as CSV";
  if (is_named_among(ending, {".arrow", ".feather", ".pkl"})) return "save the table as JSONL, as Dataset.to_json does";
  if (is_named_among(ending, {".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar"})) return "unpack it first";
  if (is_named_among(ending, {".pdf", ".doc", ".docx", ".odt", ".rtf"})) return "save it as plain text";
  return "";
}

DataFile describe(const Path& path, const std::optional<std::string>& encoding) {
  return {path, format_of(path), File(path, File::Mode::read).size_bytes(), encoding};
}

void refuse_unread_kind(const Path& path) {
  if (const std::string_view remedy = remedy_for(path); !remedy.empty()) {
    fail_input("{}: {} files are not read; {}", path.string(), unpacked_name(path).extension().string(), remedy);
  }
}

// Text in an encoding other than the job's must be an error, so this errs towards text.
bool is_binary(const DataFile& file) {
  if (!remedy_for(file.path).empty()) return true;
  if (is_named_among(unpacked_name(file.path).extension(), {".txt", ".text", ".md"})) return false;
  const std::string opening = ByteReader(file.path).read(kOpeningBytes);
  if (opening.find('\0') == std::string::npos || has_byte_order_mark(opening)) return false;
  try {
    std::string text;
    TextDecoder(file.path, file.encoding.value_or("UTF-8"), "").decode(opening, false, text);
    return false;
  } catch (const EncodingError&) {
    return true;
  }
}

// Such as part-2.jsonl.xz, unless it has been unpacked.
bool is_packed_part(const Path& path) {
  std::error_code ignored;
  const Path unpacked = path.parent_path() / path.stem();
  return is_named_among(unpacked_name(path).extension(), {".xz", ".bz2"}) && is_named_like_data(unpacked) &&
         !fs::exists(unpacked, ignored);
}

bool is_about_the_data(const Path& path) {
  const Path name = unpacked_name(path);
  return is_named_among(name, {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}) ||
         (format_of(path) == Format::text && is_named_among(name.stem(), {"readme", "license", "licence"}));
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

// Whether one of two canonical paths lies within the other.
bool overlap(const Path& first, const Path& second) {
  const auto [in_first, in_second] = std::ranges::mismatch(first, second);
  return in_first == first.end() || in_second == second.end();
}

// Adds `folder` and those below it. `trees` are the targets of the links on the way there: another link into one of
// them, or above it, would give files twice, or form a loop.
void add_folders(const Path& folder, std::vector<Path> trees, std::vector<Path>& folders) {
  if (trees.empty() || fs::is_symlink(folder)) {
    const Path target = fs::canonical(folder.empty() ? "." : folder);
    if (std::ranges::any_of(trees, [&](const Path& tree) { return overlap(tree, target); })) return;
    trees.push_back(target);
  }
  folders.push_back(folder);
  for (const Path& entry : entries_matching(folder, "*")) {
    if (type_of(entry) == fs::file_type::directory) add_folders(entry, trees, folders);
  }
}

std::vector<Path> folders_from(const Path& path) {
  std::vector<Path> folders;
  if (path.empty() || type_of(path) == fs::file_type::directory) add_folders(path, {}, folders);
  return folders;
}

void add_if_file(const Path& path, std::set<std::string>& found) {
  const fs::file_type type = type_of(path);
  if (type == fs::file_type::regular) found.insert(path.string());
  if (type == fs::file_type::not_found && (is_named_like_data(path) || is_named_like_image(path))) {
    fail_input("{}: this link leads nowhere; bring its file back, or remove it", path.string());
  }
}

// Adds the files that the rest of a glob names below `path`. A folder stands for all the files in it.
void expand(const Path& path, std::span<const Path> rest, std::set<std::string>& found) {
  if (rest.empty() || (rest.size() == 1 && rest[0] == "**")) {
    add_if_file(path, found);
    for (const Path& folder : folders_from(path)) {
      for (const Path& entry : entries_matching(folder, "*")) add_if_file(entry, found);
    }
  } else if (rest[0] == "**") {
    for (const Path& folder : folders_from(path)) expand(folder, rest.subspan(1), found);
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

void note_left_out(const Path& pattern, std::span<const Path> files, std::string_view why, const Notify& notify) {
  if (files.empty()) return;
  notify(fmt::format("{}: left out {} as {}, starting with {}", pattern.string(), counted(std::ssize(files), "file"),
                     why, files[0].string()));
}

std::set<std::string> files_matching(const Path& pattern) {
  std::set<std::string> found;
  expand({}, std::vector<Path>(pattern.begin(), pattern.end()), found);
  if (found.empty() && type_of(pattern) == fs::file_type::not_found) fail_missing(pattern);
  return found;
}

std::vector<DataFile> search(const Path& pattern, const std::optional<std::string>& encoding, const Notify& notify) {
  std::vector<DataFile> files;
  for (const std::string& path : files_matching(pattern)) files.push_back(describe(path, encoding));
  std::erase_if(files, [](const DataFile& file) { return file.size_bytes == 0; });
  const bool has_tables = std::ranges::any_of(files, [](const DataFile& file) { return file.format != Format::text; });

  std::vector<DataFile> kept;
  std::vector<Path> left_out;
  for (const DataFile& file : files) {
    if ((file.format == Format::text && is_binary(file)) || (has_tables && is_about_the_data(file.path))) {
      if (is_packed_part(file.path)) refuse_unread_kind(file.path);
      left_out.push_back(file.path);
    } else {
      kept.push_back(file);
    }
  }
  if (kept.empty()) {
    for (const Path& path : left_out) refuse_unread_kind(path);
    fail_input("{}: there is no text or table with anything in it here", pattern.string());
  }
  note_left_out(pattern, left_out, "not being text or a table that redco reads", notify);
  return kept;
}

std::vector<DataFile> search_images(const Path& pattern, const Notify& notify) {
  const bool is_folder = type_of(pattern) == fs::file_type::directory;
  std::vector<DataFile> images;
  std::vector<Path> left_out;
  std::set<Path> folders;
  for (const Path path : files_matching(pattern)) {
    const int64_t size_bytes = is_named_like_image(path) ? File(path, File::Mode::read).size_bytes() : 0;
    size_bytes > 0 ? images.push_back({path, Format::image, size_bytes}) : left_out.push_back(path);
    if (is_folder) folders.insert(path.parent_path());
  }
  if (images.empty()) fail_input("{}: there is no image here; they must be *.png, *.jpg or *.jpeg", pattern.string());
  if (is_folder) folders.insert((pattern / "").parent_path());
  for (const Path& folder : folders) {
    for (Path& hidden : entries_matching(folder, ".*")) left_out.push_back(std::move(hidden));
  }
  note_left_out(pattern, left_out, "hidden, or not PNG or JPEG", notify);
  return images;
}

void check_paths(std::span<const Path> paths) {
  if (paths.empty()) fail_input("the job has no dataset; set 'dataset' to a file, a folder or a glob");
  if (std::ranges::any_of(paths, &Path::empty)) fail_input("a path of the dataset is empty");
}

}  // namespace

Format format_of(const Path& path) {
  const Path ending = unpacked_name(path).extension();
  if (is_named_among(ending, {".jsonl", ".ndjson", ".jsonlines"})) return Format::jsonl;
  if (ending == ".json") return Format::json;
  if (ending == ".csv") return Format::csv;
  if (is_named_among(ending, {".tsv", ".tab"})) return Format::tsv;
  return is_named_among(ending, {".parquet", ".pq"}) ? Format::parquet : Format::text;
}

bool is_named_like_data(const Path& path) {
  return (format_of(path) != Format::text || unpacked_name(path).extension() == ".txt") && !is_about_the_data(path);
}

std::vector<DataFile> find_data_files(std::span<const Path> paths, const Notify& notify,
                                      const std::optional<std::string>& encoding) {
  check_paths(paths);
  std::vector<DataFile> files;
  for (const Path& path : paths) {
    switch (type_of(path)) {
      case fs::file_type::regular:
      case fs::file_type::none:  // opening it names the cause
        refuse_unread_kind(path);
        files.push_back(describe(path, encoding));
        break;
      case fs::file_type::directory:
      case fs::file_type::not_found:
        for (DataFile& file : search(path, encoding, notify)) files.push_back(std::move(file));
        break;
      default: fail_input("{}: a pipe or a device cannot be read twice; save the data to a file", path.string());
    }
  }
  return files;
}

bool is_named_like_image(const Path& path) {
  return is_named_among(to_lower(path.extension().string()), {".png", ".jpg", ".jpeg", ".jpe", ".jfif"});
}

std::vector<DataFile> find_image_files(std::span<const Path> paths, const Notify& notify,
                                       const std::optional<std::string>& encoding) {
  check_paths(paths);
  std::vector<DataFile> files;
  for (const Path& path : paths) {
    if (type_of(path) == fs::file_type::regular && format_of(path) != Format::text) {
      files.push_back(describe(path, encoding));
    } else {
      for (DataFile& image : search_images(path, notify)) files.push_back(std::move(image));
    }
  }
  return files;
}

// Deeper folders could be classes, or parts of a class.
void keep_images_in_classes(const Path& folder, std::vector<DataFile>& images, const Notify& notify) {
  std::vector<DataFile> kept;
  std::vector<Path> loose;
  for (const DataFile& image : images) {
    const int64_t depth = std::ranges::distance(image.path.lexically_relative(folder));
    if (depth > 2) {
      fail_input(
          "{}: this lies too deep in {}, which must hold one folder of images for each class; name such a folder, or "
          "give a glob, with which an image's class is the folder that it lies in",
          image.path.string(), folder.string());
    }
    depth == 2 ? kept.push_back(image) : loose.push_back(image.path);
  }
  if (kept.empty()) return;
  note_left_out(folder, loose, "lying in no class's folder", notify);
  images = std::move(kept);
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
    const std::string name = fs::absolute(file.path).lexically_normal().string();
    if (file.format == Format::image) {
      hash = hash_bytes(fmt::format("{} {}", file.size_bytes, name), hash);
      continue;
    }
    const File opened(file.path, File::Mode::read);
    const int64_t size = opened.size_bytes();
    hash = hash_bytes(
        fmt::format("{} {} {}", size, is_small && size <= kMostHashedBytes ? 0 : file_stamp(file.path), name), hash);
    hash = hash_bytes(fmt::format("{} {} {}", file.first_record, file.end_record, file.as_is), hash);
    for (int64_t offset = 0; is_small && size <= kMostHashedBytes && offset < size; offset += kMiB) {
      block.resize(std::min(kMiB, size - offset));
      opened.read_at(offset, block.data(), std::ssize(block));
      hash = hash_bytes(block, hash);
    }
  }
  return hash;
}

}  // namespace redco
