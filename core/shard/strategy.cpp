#include "core/shard/strategy.h"

namespace redco {

int Strategy::virtual_stage_of(int block) const {
  return static_cast<int>(std::ranges::upper_bound(first_blocks, block) - first_blocks.begin()) - 1;
}

const Tactic* Strategy::first_tactic(TacticKind kind, int block) const {
  const auto found = std::ranges::find_if(
      tactics, [&](const Tactic& tactic) { return tactic.kind == kind && tactic.blocks.has(block); });
  return found == tactics.end() ? nullptr : &*found;
}

Offload Strategy::offload_of(int block) const {
  const Tactic* tactic = first_tactic(TacticKind::offload, block);
  return tactic == nullptr ? Offload{} : tactic->what;
}

Offload Strategy::offloaded() const {
  Offload all;
  for (const Tactic& tactic : tactics) {
    if (tactic.blocks.begin == tactic.blocks.end) continue;
    for (const std::string& word : tactic.what.words()) all.add(word);
  }
  return all;
}

Recompute recompute_of(const Graph& step, const Strategy& strategy, int block) {
  const Tactic* tactic = strategy.first_tactic(TacticKind::recompute, block);
  return tactic != nullptr && step.blocks[block].kind == Block::Kind::layer ? tactic->recompute : Recompute::none;
}

}  // namespace redco
