#include "core/base/hash.h"

#include <xxhash.h>

namespace redco {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace redco
