// The input is a checkpoint's manifest. One that opens after the checksum is given the right one, to get past it.
#include "core/base/hash.h"
#include "core/store/checkpoint.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  std::string text(input);
  if (input.starts_with('"')) text.insert(0, fmt::format(R"({{"checksum":"{:016x})", hash_bytes(input)));
  const Manifest manifest = read_manifest(write_input(kManifestName, text).parent_path());
  for (const SavedFile& file : manifest.files) {
    ensure(file.name.find('/') == std::string::npos, "a file lies outside the checkpoint");
  }
}

}  // namespace redco
