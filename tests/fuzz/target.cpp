#include "tests/fuzz/target.h"

#include "core/base/error.h"
#include "tests/support/scratch.h"

namespace redco {

Path write_input(const Path& name, std::string_view contents) {
  static const ScratchFolder folder;
  // Some file systems flush a file that is emptied and written again.
  std::filesystem::remove(folder.path() / name);
  File(folder.path() / name, File::Mode::create).append(contents);
  return folder.path() / name;
}

}  // namespace redco

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t bytes) {
  try {
    redco::parse({reinterpret_cast<const char*>(data), bytes});
  } catch (const redco::Error& error) {
    if (error.kind() != redco::ErrorKind::bad_input) throw;
  }
  return 0;
}
