// A step with each run of like layers folded into one, so that pricing 126 layers costs as much as pricing one.
#pragma once

#include "core/ir/graph.h"

namespace redco {

struct FoldedStep {
  Graph graph;
  std::vector<int> kinds;  // for each block of the whole step, the one that stands for it here
};

FoldedStep fold_repeated_layers(const Graph& step);

// The same step for a batch of another size.
Graph with_rows(Graph step, int64_t rows);

}  // namespace redco
