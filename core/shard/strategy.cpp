#include "core/shard/strategy.h"

namespace redco {

std::string_view name_of(Tactic::Kind kind) {
  constexpr std::array kNames = {"data", "tensor", "sequence", "context", "zero", "recompute", "split", "whole"};
  return kNames.at(static_cast<size_t>(kind));
}

int Strategy::virtual_stage_of(int block) const {
  return static_cast<int>(std::ranges::upper_bound(first_blocks, block) - first_blocks.begin()) - 1;
}

}  // namespace redco
