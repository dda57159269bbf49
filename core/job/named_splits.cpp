#include "core/job/named_splits.h"

#include "core/base/encoding.h"
#include "core/data/preparation/chunks.h"
#include "core/hub/dataset.h"
#include "core/hub/dataset_splits.h"

namespace redco {
namespace {

DatasetTree open_tree(const Path& path, const DatasetSpec& dataset, const HubSettings& hub) {
  if (path.string().starts_with(kHubScheme)) return open_hub_tree(path, hub);
  DatasetTree tree{
      .title = path, .is_layout = is_folder(path), .fetch = [path](const std::string& name) { return path / name; }};
  if (!tree.is_layout) {
    for (const DataFile& file : find_data_files({&path, 1}, ignore_note, dataset.encoding))
      tree.files.push_back(file.path);
    return tree;
  }
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    if (entry.is_regular_file()) tree.files.push_back(entry.path().lexically_relative(path));
  }
  return tree;
}

// Files that are named outright are one split.
std::vector<NamedSplit> splits_in(const DatasetTree& tree, const DatasetSpec& dataset, std::string_view where) {
  constexpr const char* kCard = "README.md";
  if (!tree.is_layout && dataset.name) fail_input("{}dataset.name is for a whole data set or folder; remove it", where);
  if (!tree.is_layout) return {{"train", tree.files}};
  const std::string card = std::ranges::count(tree.files, kCard) > 0 ? repair_utf8(read_file(tree.fetch(kCard))) : "";
  return find_splits(tree.files, card, dataset.name, where);
}

void add_slice(const SplitSlice& slice, std::span<const std::string> files, const DatasetTree& tree,
               const DatasetSpec& dataset, std::vector<FileRange>& ranges) {
  std::vector<FileRange> counted_files;
  int64_t total = 0;
  for (const std::string& name : files) {
    if (!slice.needs_row_count() && total >= slice.to.value_or(INT64_MAX)) break;
    FileRange& range = (slice.is_whole() ? ranges : counted_files).emplace_back(FileRange{tree.fetch(name)});
    if (!slice.is_whole()) total += range.count = count_records(file_of(range, dataset.encoding));
  }
  const Range rows = slice.rows_among(total);
  int64_t before = 0;
  for (FileRange& range : counted_files) {
    range.first = std::max<int64_t>(rows.begin - before, 0);
    range.end = std::min(rows.end() - before, range.count);
    before += range.count;
    if (range.first < range.end) ranges.push_back(range);
  }
}

}  // namespace

std::vector<FileRange> ranges_of_split(const DatasetSpec& dataset, const std::string& slices, const HubSettings& hub) {
  if (dataset.paths.size() > 1)
    fail_input("dataset.name, split and eval_split are for one path; give each an entry of dataset.mix, or use a glob");
  const DatasetTree tree = open_tree(dataset.paths[0], dataset, hub);
  const std::string where = tree.title + ": ";
  const std::vector<NamedSplit> splits = splits_in(tree, dataset, where);
  std::vector<FileRange> ranges;
  for (const SplitSlice& slice : parse_slices(slices, splits, where))
    add_slice(slice, std::ranges::find(splits, slice.split, &NamedSplit::name)->files, tree, dataset, ranges);
  if (ranges.empty()) fail_input("{}{} has no rows", where, slices);
  return ranges;
}

}  // namespace redco
