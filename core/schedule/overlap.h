// Orders a pass so that there is computation to hide each collective under.
#pragma once

#include "core/schedule/bundle.h"

namespace redco {

// A block runs while the next one's weights are gathered and the last one's gradients are reduced. That bulk traffic
// is cut up and put behind the block's own urgent collectives, whose waits its weight gradients fill.
// All ranks get the same order, so their calls match.
std::vector<Bundle> order_for_overlap(const ShardedGraph& sharded, const Agenda& agenda, std::vector<BlockWork> blocks);

// For a forward pass that its backward pass follows at once: the gathers that open the second run under the first.
void fetch_across_passes(const ShardedGraph& sharded, std::vector<BlockWork>& forward,
                         std::vector<BlockWork>& backward);

}  // namespace redco
