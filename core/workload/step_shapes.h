// Sizes are static, so a step is compiled for a few shapes, and each batch runs in the fastest one that holds it.
#pragma once

#include "core/tasks/packing.h"

namespace redco {

// The first of a job's is the largest. It holds any batch, and runs by the plan's own strategy.
struct StepShape {
  BatchShape shape;
  int64_t micro_batch_size = 1;  // in its own rows
  // From -1, where no layer recomputes, through 0, where those of the largest do, to 1, where all do in full.
  double recomputation = 0;
  double share = 1;  // of the sampled batches, those that run in it
};

// The sizes of some of a run's batches.
struct BatchSample {
  std::vector<std::vector<RowSize>> batches;
  double scale = 1;            // a mean batch of the run has so many times the tokens of a mean one of these
  bool has_wide_head = false;  // as in TaskData
  bool is_estimated = false;   // they were drawn from a part of the data

  double mean_tokens() const;
};

struct PlacedBatch {
  size_t shape = 0;
  Packing packing;
};

// The shapes go from the slowest to the fastest.
PlacedBatch place_batch(std::span<const StepShape> shapes, std::span<const RowSize> sizes);

}  // namespace redco
