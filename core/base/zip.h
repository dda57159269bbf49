// Zip archives, such as PyTorch's .pt2 and NumPy's .npz.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/base/array.h"

namespace redco {

// The most that an archive's compressed files may come to, since those are held in memory.
constexpr int64_t kMostInflatedBytes = int64_t{4} << 30;

using ZipFiles = std::map<std::string, SharedBytes, std::less<>>;

// A file that is not compressed is a part of `archive`, and is not read. Errors name `path`, and the function that
// writes such files.
ZipFiles read_zip(const SharedBytes& archive, const Path& path, std::string_view writer);

}  // namespace redco
