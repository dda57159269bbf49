// A hash that is the same in every run and on every machine.
#pragma once

#include <cstdint>
#include <string_view>

namespace redco {

// XXH3. Pass one result as the next call's seed to hash several pieces.
uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);

}  // namespace redco
