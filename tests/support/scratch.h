// A temporary folder for one test.
#pragma once

#include <string_view>

#include "core/base/file.h"

namespace redco {

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

  // Writes a file, and any folders above it, and returns its path.
  Path write(const Path& name, std::string_view contents) const;

 private:
  Path path_;
};

}  // namespace redco
