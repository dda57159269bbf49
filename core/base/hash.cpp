#include "core/base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace redco {

uint64_t hash_bytes(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

Checksum::Checksum()
    : state_(XXH3_createState(), [](void* state) { XXH3_freeState(static_cast<XXH3_state_t*>(state)); }) {
  if (XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get())) != XXH_OK) throw std::bad_alloc();
}

void Checksum::add(std::string_view bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

uint64_t Checksum::value() const { return XXH3_64bits_digest(static_cast<XXH3_state_t*>(state_.get())); }

std::string digest_text(uint64_t digest) { return fmt::format("{:016x}", digest); }

}  // namespace redco
