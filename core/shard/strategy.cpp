#include "core/shard/strategy.h"

namespace redco {

int Strategy::virtual_stage_of(int block) const {
  return static_cast<int>(std::ranges::upper_bound(first_blocks, block) - first_blocks.begin()) - 1;
}

}  // namespace redco
