// Files of a data set on the hub, brought into the cache.
#pragma once

#include <vector>

#include "core/store/hub_settings.h"

namespace redco {

constexpr std::string_view kHubScheme = "hf://";

// `address` is hf://datasets/OWNER/NAME[@REVISION]/PATH, where the path is a file, a folder or a glob. Of the files
// in a folder, it takes those that `is_data`. The result is in order of name.
std::vector<Path> fetch_dataset_files(const std::string& address, const HubSettings& settings,
                                      const std::function<bool(const Path& name)>& is_data);

}  // namespace redco
