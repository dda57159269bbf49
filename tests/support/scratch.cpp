#include "tests/support/scratch.h"

#include <cstdlib>

#include "core/base/error.h"

namespace redco {

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "redco-test-XXXXXX";
  ensure(::mkdtemp(pattern.data()) != nullptr, "cannot create {}", pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path ScratchFolder::write(const Path& name, std::string_view contents) const {
  Path file = path_ / name;
  make_folder(file.parent_path());
  File(file, File::Mode::create).append(contents);
  return file;
}

}  // namespace redco
