// Files of a data set on the hub, brought into the cache.
#pragma once

#include <vector>

#include "core/hub/settings.h"
#include "core/spec/spec.h"

namespace redco {

constexpr std::string_view kHubScheme = "hf://";

// Writes a commit into each hf:// address, so that every rank and every resume reads the same files, whatever is pushed
// later. An address that `earlier_run` has too gets that run's commit; for a new run, pass an empty one.
void pin_hub_commits(DatasetSpec& dataset, const DatasetSpec& earlier_run, const HubSettings& settings);

// A data set's files by their names, before any has been fetched.
struct DatasetTree {
  std::string title;
  bool is_layout = false;  // it is a whole repository or folder, whose names and card say what its splits are
  std::vector<std::string> files;
  std::function<Path(const std::string& name)> fetch;
};

// Those that an address, as below, names.
DatasetTree open_hub_tree(const std::string& address, const HubSettings& settings);

enum class DataUse { training, evaluation };

// `address` is hf://datasets/OWNER/NAME[@REVISION]/PATH, where the path is a file, a folder or a glob. Of the files
// in a folder, it takes those that `is_data`, and of several splits the one for that use. The result is in order of
// name.
std::vector<Path> fetch_dataset_files(const std::string& address, DataUse use, const HubSettings& settings,
                                      const std::function<bool(const Path& name)>& is_data);

}  // namespace redco
