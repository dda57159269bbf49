// Predicting each token from those before it.
#pragma once

#include <span>

#include "core/data/dataset_types.h"
#include "core/models/model.h"
#include "core/tasks/batch.h"

namespace redco::causal_lm {

// The mean over all the trained tokens of the batch.
Value loss(Graph& graph, const Model& model, BatchShape shape);

// Pads the rows, and their number, to `shape`.
Batch collate(std::span<const Row> rows, BatchShape shape);

}  // namespace redco::causal_lm
