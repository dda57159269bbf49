// Training keeps a weight as suits its update: in fp32, in ZeRO's pieces, on one stage, or on the host. Generation
// would then narrow, gather or send it for each token. So it reads a working copy, which is made once for all of a
// step's answers, in the bytes that the gradients and activations take afterwards.
#pragma once

#include "core/schedule/compile.h"

namespace redco {

class WorkingCopies {
 public:
  // `passes` will run by `strategy`, and the first reads all the weights. `held` gains the copies' layouts.
  WorkingCopies(std::span<const Graph* const> passes, const Strategy& strategy, HeldStates& held);

  // The pass, reading the copies.
  Graph adopted_by(const Graph& pass) const;

  // The graph that makes them.
  Graph filler() const;

 private:
  struct WorkingCopy {
    TensorType original;
    DType dtype = DType::f32;
    std::vector<int> blocks;  // one on each stage that needs it, beginning with the weight's own
  };

  Graph base_;                         // with no nodes. Its table has all the states, and then a copy of each
  int count_;                          // of the former
  std::map<int, WorkingCopy> copies_;  // by the original's index
};

}  // namespace redco
