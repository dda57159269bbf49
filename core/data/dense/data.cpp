#include "core/data/dense/data.h"

#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/hash.h"
#include "core/base/serialize.h"
#include "core/base/text.h"
#include "core/data/dense/arrays.h"
#include "core/data/dense/tables.h"
#include "core/data/readers/file_stamp.h"

namespace redco {
namespace {

// Raise this whenever the same files and fields come to give other rows.
constexpr int kDenseVersion = 2;

bool names_held_out_split(const Path& file) {
  std::string name = " " + to_lower(file.stem().string()) + " ";
  std::ranges::replace_if(
      name, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  return std::ranges::any_of(std::array{" test ", " testing ", " eval ", " val ", " valid ", " validation ", " dev "},
                             [&](const char* word) { return name.find(word) != kNowhere; });
}

// Empty if the paths name tables or images.
std::vector<Path> find_array_files(const std::vector<Path>& paths) {
  std::vector<Path> files;
  for (const Path& path : paths) {
    std::vector<Path> found = is_folder(path) ? entries_of(path) : std::vector{path};
    if (glob_t matches{}; !is_there(path) && ::glob(path.c_str(), 0, nullptr, &matches) == 0) {
      found.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
      ::globfree(&matches);
    }
    std::erase_if(found,
                  [](const Path& file) { return !is_array_file(file) || file.filename().string().starts_with('.'); });
    if (found.empty()) return {};
    std::ranges::sort(found);
    if (is_folder(path) && found.size() > 1 && std::ranges::any_of(found, names_held_out_split))
      fail_input("{}: this folder seems to hold rows to test on too. Name the files to train on, or a glob.",
                 path.string());
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

std::vector<int64_t> without_ones(std::vector<int64_t> sizes) {
  std::erase(sizes, 1);
  return sizes;
}

const Array& column_in(const Arrays& arrays, const Path& file, const std::string& name) {
  const auto found = arrays.find(name);
  if (found == arrays.end()) {
    std::vector<std::string> names;
    for (const auto& [other, array] : arrays) names.push_back(other);
    fail_input("{}: the module takes a '{}', and this has only: {}. Say which it is in dataset.columns.", file.string(),
               name, join(names, ", "));
  }
  if (found->second.type == nullptr || found->second.sizes.empty())
    fail_input("{}: '{}' must be little-endian numbers, with a row for each example. Convert it with astype.",
               file.string(), name);
  return found->second;
}

DenseFile open_array_file(const Path& path, const DenseOptions& options, DenseFacts& facts) {
  Arrays arrays = map_arrays(path);
  DenseFile file{path};
  for (const DenseField& field : options.fields) {
    const Array& array = column_in(arrays, path, options.column_of(field));
    if (file.columns.empty()) file.rows = array.sizes[0];
    if (array.sizes[0] != file.rows)
      fail_input("{}: '{}' has {}, and '{}' has {}. The first dimension must count the rows.", path.string(),
                 field.name, counted(array.sizes[0], "row"), options.fields[0].name, file.rows);
    if (const std::vector<int64_t> sizes(array.sizes.begin() + 1, array.sizes.end());
        without_ones(sizes) != without_ones(field.sizes))
      fail_input("{}: a row of '{}' is [{}], and the module takes [{}]. {} it, or export the module with such rows.",
                 path.string(), field.name, fmt::join(sizes, ", "), fmt::join(field.sizes, ", "),
                 std::ranges::is_permutation(sizes, field.sizes) ? "Transpose" : "Reshape");
    file.columns[field.name] = {array};
  }
  for (const DenseField& field : options.fields) arrays.erase(options.column_of(field));
  for (const auto& [name, array] : arrays) {
    if (std::ranges::count(facts.ignored_columns, name) == 0) facts.ignored_columns.push_back(name);
  }
  return file;
}

// The digest is of the rows as the module gets them, so neither a file's format nor its name has a part in it.
void scan_rows(const DenseRows& rows, const DenseOptions& options, DenseFacts& facts) {
  constexpr int64_t kElementsBetweenReleases = int64_t{1} << 20;
  for (const DenseField& field : options.fields) {
    Checksum checksum;
    std::vector<double> values(field.width());
    std::vector<int32_t> words(field.width());
    for (int64_t number = 0; const DenseFile& file : rows.files()) {
      const auto& [array, images] = file.columns.at(field.name);
      for (const std::string& image : images)
        checksum.add(fmt::format("{} {}", Path(image).filename().string(), std::filesystem::file_size(image)));
      for (int64_t row = 0; row < file.rows && images.empty(); ++row, ++number) {
        if (field.is_integer) array.read(row * field.width(), values);
        if (const std::string problem = describe_bad_row(field, values); !problem.empty())
          fail_input("{}: in row {}, counting from 0, {}.", file.path.string(), row, problem);
        facts.masks_have_gaps |= field.is_padding_mask && has_gap(values);
        rows.fill(field, number, words);
        const auto is_finite = [](int32_t word) { return std::isfinite(std::bit_cast<float>(word)); };
        if (!field.is_integer && facts.first_not_finite.empty() && !std::ranges::all_of(words, is_finite))
          facts.first_not_finite = fmt::format(
              "{}: in row {}, counting from 0, '{}' has nan or inf. Unless the module masks it, steps with such rows "
              "will be skipped",
              file.path.string(), row, field.name);
        checksum.add({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)});
        if ((row + 1) % (1 + kElementsBetweenReleases / field.width()) == 0) array.bytes.release_pages();
      }
      array.bytes.release_pages();
    }
    facts.digest = hash_bytes(digest_text(checksum.value()), facts.digest);
  }
}

}  // namespace

DenseData open_dense_data(const DenseOptions& options, const Notify& notify) {
  const std::vector<Path> array_files = find_array_files(options.paths);
  const std::vector<DataFile> tables =
      array_files.empty() ? find_dense_tables(options, notify) : std::vector<DataFile>();
  std::vector<uint64_t> stamps{fingerprint(tables)};
  for (const Path& file : array_files) stamps.push_back(file_stamp(file));
  const uint64_t key = hash_bytes(serialize(std::tuple(kDenseVersion, stamps, array_files, options.fields,
                                                       options.columns, options.encoding, options.class_names)));
  const Path cached = options.cache_dir / (digest_text(key) + ".facts");
  const Path numbers = Path(cached).replace_extension(".rows");

  // What is cached, after its own hash.
  struct Findings {
    DenseFacts facts;
    TableLayout table;
  } found;
  const std::string text = !options.cache_dir.empty() && is_file(cached) ? read_file(cached) : "";
  const size_t hash_length = digest_text(0).size();
  bool is_known = text.size() > hash_length && text.starts_with(digest_text(hash_bytes(text.substr(hash_length))));
  if (is_known) found = deserialize<Findings>(text.substr(hash_length));
  is_known = is_known && (tables.empty() || holds_table(numbers, found.table));
  if (!is_known) found = {};
  if (!is_known && !options.cache_dir.empty()) make_folder(options.cache_dir);
  if (!is_known && !tables.empty()) found.table = convert_tables(tables, options, numbers, found.facts);

  std::vector<DenseFile> files;
  for (const Path& file : array_files) files.push_back(open_array_file(file, options, found.facts));
  if (!tables.empty()) files.push_back(open_converted(numbers, found.table, options));
  auto rows = std::make_shared<const DenseRows>(std::move(files));
  if (rows->count() == 0) fail_input("{}: there is no row in it", options.paths[0].string());
  if (!is_known) scan_rows(*rows, options, found.facts);
  if (!found.facts.first_not_finite.empty()) notify(found.facts.first_not_finite);
  if (const std::string bytes = serialize(found); !is_known && !options.cache_dir.empty())
    write_file(cached, digest_text(hash_bytes(bytes)) + bytes);
  return {std::move(rows), std::move(found.facts)};
}

std::map<std::string, std::vector<int64_t>> find_row_sizes(const DenseOptions& options) {
  std::map<std::string, std::vector<int64_t>> all;
  for (const DenseField& field : options.fields) {
    if (std::ranges::count(field.is_dynamic, true) == 0) continue;
    std::vector<int64_t> sizes;
    if (const std::vector<Path> files = find_array_files(options.paths); files.empty()) {
      sizes = sizes_in_first_record(options, field);
    } else {
      sizes = column_in(map_arrays(files[0]), files[0], options.column_of(field)).sizes;
      sizes.erase(sizes.begin());
    }
    if (sizes.size() == field.sizes.size() && std::ranges::count(sizes, 0) == 0) all[field.name] = sizes;
  }
  return all;
}

}  // namespace redco
