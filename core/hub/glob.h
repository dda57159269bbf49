// Shell patterns over the names of a repository's files, in which ** stands for any folders.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/file.h"

namespace redco {

std::vector<std::string> parts_of(const Path& path);

enum class GlobMatch : uint8_t { none, in_folder, by_name };

GlobMatch match_glob(std::span<const std::string> pattern, std::span<const std::string> name);

}  // namespace redco
