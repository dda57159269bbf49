// Decides which values share a buffer, once for all ranks.
#pragma once

#include "core/schedule/agenda.h"

namespace redco {

// Values share when one is another renamed, when a node writes over an input that nothing else needs, and when the
// terms of a sum are added straight into it by the kernels that make them.
struct Storage {
  std::vector<ValueId> homes;      // for each value, the one whose buffer holds it
  std::vector<bool> is_term;       // whether it is added to what its home holds, if anything has been written there
  std::vector<bool> may_pad_rows;  // for each home
};

Storage assign_storage(const ShardedGraph& sharded, const Agenda& agenda);

}  // namespace redco
