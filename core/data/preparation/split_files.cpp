#include "core/data/preparation/split_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "core/base/splits.h"
#include "core/base/text.h"
#include "core/data/examples/record_parts.h"
#include "core/data/preparation/chunks.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

// A set of files by identity, so that a hard or symbolic link counts as its target.
class FileSet {
 public:
  void add(const Path& path) {
    if (const std::optional<Identity> identity = identity_of(path)) identities_.insert(*identity);
  }

  bool has(const Path& path) const {
    const std::optional<Identity> identity = identities_.empty() ? std::nullopt : identity_of(path);
    return identity && identities_.contains(*identity);
  }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  static std::optional<Identity> identity_of(const Path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return std::nullopt;
    return Identity{status.st_dev, status.st_ino};
  }

  std::set<Identity> identities_;
};

bool has(std::span<const DataSplit> splits, DataSplit split) {
  return std::ranges::find(splits, split) != splits.end();
}

std::vector<Path> paths_of(std::span<const DataFile> files) {
  std::vector<Path> paths;
  for (const DataFile& file : files) paths.push_back(file.path);
  return paths;
}

// "a, b, c and 7 more files".
std::string listed(std::span<const Path> files, const Path& folder = {}) {
  constexpr size_t kShownFiles = 3;
  std::vector<std::string> names;
  for (const Path& file : files.first(std::min(files.size(), kShownFiles))) {
    names.push_back(folder.empty() ? file.string() : file.lexically_relative(folder).string());
  }
  const int64_t more = std::ssize(files) - std::ssize(names);
  return join(names, ", ") + (more > 0 ? " and " + counted(more, "more file") : "");
}

std::vector<DataSplit> splits_in_folder(std::span<const DataFile> files) {
  std::vector<Path> paths = paths_of(files);
  std::vector<DataSplit> splits = splits_of(paths);
  if (files[0].format == Format::image) {
    if (!has(splits, DataSplit::none)) return splits;
    // A class may be called "train", or a picture test.png, and neither then names a split.
    for (Path& path : paths) path = path.parent_path().parent_path() / "image";
    return splits_of(paths);
  }
  // A folder of source code has a `test` folder too, but no `train` beside it.
  if (has(splits, DataSplit::train)) return splits;
  for (size_t index = 0; index < files.size(); ++index) {
    if (!is_named_like_data(paths[index])) splits[index] = DataSplit::none;
  }
  return splits;
}

// Returns the paths of the others.
std::vector<Path> keep_split(DataSplit wanted, std::span<const DataSplit> splits, std::vector<DataFile>& files) {
  std::vector<DataFile> kept;
  std::vector<Path> others;
  for (size_t index = 0; index < files.size(); ++index) {
    splits[index] == wanted ? kept.push_back(files[index]) : others.push_back(files[index].path);
  }
  files = std::move(kept);
  return others;
}

void keep_training_split(const Path& folder, std::vector<DataFile>& files, const DatasetOptions& options,
                         const FileSet& evaluated, const Notify& notify) {
  const std::vector<DataSplit> splits = splits_in_folder(files);
  const std::optional<DataSplit> wanted = split_to_train_on(splits);
  if (!wanted) return;
  const Path held_out = files[std::ranges::find_if(splits, is_held_out) - splits.begin()].path;
  std::vector<Path> left_out = keep_split(*wanted, splits, files);
  std::erase_if(left_out, [&](const Path& path) { return evaluated.has(path); });
  if (left_out.empty() && !files.empty()) return;

  if (files.empty() || is_mostly_unnamed(splits)) {
    fail_input(
        "{}: {} is named like data to evaluate on, and it is not clear which files are for training. Name them in "
        "dataset.path, by a list or a glob; {} takes them all, apart from those of dataset.eval_path",
        folder.string(), held_out.lexically_relative(folder).string(), yaml_string((folder / "**").string()));
  }
  notify(
      fmt::format("{}: this holds splits, so only the training split is trained; left out {}{}", folder.string(),
                  listed(left_out, folder),
                  options.eval_paths.empty() ? ". To evaluate, name the folder or a split in dataset.eval_path" : ""));
}

void keep_held_out_split(const Path& folder, std::vector<DataFile>& files, const Notify& notify) {
  const std::vector<DataSplit> splits = splits_in_folder(files);
  const std::optional<DataSplit> wanted = split_to_evaluate_on(splits);
  if (!wanted) return;
  keep_split(*wanted, splits, files);
  notify(fmt::format("{}: this holds splits, and the one to evaluate on is {}", folder.string(),
                     listed(paths_of(files), folder)));
}

// That of the images' split, if it has one.
Path folder_of_classes(const Path& folder, std::span<const DataFile> images) {
  const Path shared = common_folder(paths_of(images));
  const bool has_subfolders =
      std::ranges::any_of(images, [&](const DataFile& image) { return image.path.parent_path() != shared; });
  return has_subfolders && split_named_by(shared.filename().string()) != DataSplit::none ? shared : folder;
}

using ChooseInFolder = std::function<void(const Path& folder, std::vector<DataFile>& files)>;

std::vector<DataFile> find_files(std::span<const Path> paths, const DatasetOptions& options, bool has_images,
                                 const ChooseInFolder& choose, const Notify& notify) {
  if (paths.empty()) fail_input("the job has no dataset; set 'dataset' to a file, a folder or a glob");
  std::vector<DataFile> all;
  for (const Path& path : paths) {
    std::vector<DataFile> files = has_images ? find_image_files({&path, 1}, notify, options.encoding)
                                             : find_data_files({&path, 1}, notify, options.encoding);
    if (is_folder(path)) {
      if (!options.as_is) choose(path, files);
      if (has_images) keep_images_in_classes(folder_of_classes(path, files), files, notify);
    }
    for (DataFile& file : files) all.emplace_back(std::move(file)).as_is = options.as_is;
  }
  return all;
}

std::vector<DataFile> files_of(std::span<const FileRange> ranges, const DatasetOptions& options) {
  std::vector<DataFile> files;
  for (const FileRange& range : ranges) files.push_back(file_of(range, options.encoding));
  return files;
}

// Of the images that the tables among `files` list.
void visit_listed_images(std::vector<DataFile> files, const DatasetOptions& options, const TaskData& task,
                         const std::function<void(const Path& image, const FilePlace& place)>& visit) {
  std::erase_if(files, [](const DataFile& file) { return file.format == Format::image; });
  const ColumnMatcher matcher(options, task);
  Findings ignored;
  visit_records(files, matcher.header_test(), ignored, [&](const DataRecord& record) {
    if (!is_blank(record)) visit(image_in(matcher.match(record, ignored)), record.place);
    return true;
  });
}

FileSet evaluated_files(const DatasetOptions& options, const TaskData* image_task) {
  FileSet evaluated;
  if (options.eval_paths.empty() || options.as_is || !options.eval_ranges.empty()) return evaluated;
  const std::vector<DataFile> files = find_held_out_files(options, image_task, ignore_note);
  for (const DataFile& file : files) evaluated.add(file.path);
  if (image_task != nullptr)
    visit_listed_images(files, options, *image_task,
                        [&](const Path& image, const FilePlace&) { evaluated.add(image); });
  return evaluated;
}

}  // namespace

std::vector<DataFile> find_training_files(const DatasetOptions& options, const TaskData* image_task,
                                          const Notify& notify) {
  const FileSet evaluated = evaluated_files(options, image_task);
  const auto choose = [&](const Path& folder, std::vector<DataFile>& files) {
    keep_training_split(folder, files, options, evaluated, notify);
  };
  std::vector<DataFile> files;
  std::vector<Path> left_out;
  for (DataFile& file : options.ranges.empty()
                            ? find_files(options.paths, options, image_task != nullptr, choose, notify)
                            : files_of(options.ranges, options)) {
    evaluated.has(file.path) ? left_out.push_back(file.path) : files.push_back(std::move(file));
  }
  if (files.empty()) {
    fail_input(
        "{}: this is in dataset.eval_path too, which is never trained, so nothing is left to train on. Name other data "
        "there, or hold out a part with dataset.eval_fraction",
        listed(left_out));
  }
  if (!left_out.empty()) notify(fmt::format("dataset.eval_path is never trained; left out {}", listed(left_out)));
  if (image_task != nullptr && !options.eval_paths.empty()) {
    visit_listed_images(files, options, *image_task, [&](const Path& image, const FilePlace& place) {
      if (evaluated.has(image)) fail_at(place, "this image is in dataset.eval_path too; remove it from one of them");
    });
  }
  return files;
}

std::vector<DataFile> find_held_out_files(const DatasetOptions& options, const TaskData* image_task,
                                          const Notify& notify) {
  const auto choose = [&](const Path& folder, std::vector<DataFile>& files) {
    keep_held_out_split(folder, files, notify);
  };
  if (!options.eval_ranges.empty()) return files_of(options.eval_ranges, options);
  return find_files(options.eval_paths, options, image_task != nullptr, choose, notify);
}

}  // namespace redco
