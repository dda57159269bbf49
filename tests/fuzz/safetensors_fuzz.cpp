// The input is a file's header, then a NUL and its tensors' bytes; or a whole file; or an index of shards.
#include <algorithm>

#include "core/base/error.h"
#include "core/store/weight_files.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  if (input.find("weight_map") != std::string_view::npos) {
    for (const auto& [tensor, shard] : read_safetensors_index(write_input(kWeightsIndexName, input))) {
      ensure(Path(shard).filename() == shard && shard != "..", "a shard lies outside the folder");
    }
    return;
  }
  std::string contents(input);
  if (const uint64_t header_bytes = input.find('\0'); input.starts_with('{') && header_bytes < input.size()) {
    contents.erase(header_bytes, 1).insert(0, reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  }
  const WeightFiles files(write_input(kWeightsName, contents).parent_path());
  for (const StoredTensor& tensor : files.tensors()) {
    constexpr int64_t kMostWidening = 8;  // of four bits to a float
    ensure(tensor.start_byte + tensor.size_bytes <= std::ssize(contents) * (tensor.start_byte == 0 ? kMostWidening : 1),
           "a tensor lies outside the file");
    if (!tensor.dtype || tensor.size_bytes == 0) continue;
    const Region region = whole_region(tensor.shape);
    std::vector<float> values(element_count(region));
    files.read(tensor.name, region, values);
  }
}

}  // namespace redco
