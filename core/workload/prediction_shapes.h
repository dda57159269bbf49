// Sorts the records of a prediction by length into a few shapes, so that a long one costs only its own work.
#pragma once

#include <span>

#include "core/tasks/batch.h"

namespace redco {

struct PredictionShape {
  BatchShape shape;
  double share = 1;  // of all the batches
};

// `largest` bounds the rows, and has the other sizes. `new_tokens` are those that a batch generates, if any. The shape
// with the most work comes first.
std::vector<PredictionShape> choose_prediction_shapes(std::vector<int64_t> lengths, BatchShape largest,
                                                      int64_t new_tokens);

// The index of the shortest that holds a record.
size_t shape_for_length(std::span<const PredictionShape> shapes, int64_t length);

}  // namespace redco
