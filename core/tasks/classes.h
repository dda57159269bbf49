// What the two tasks with classes share: a head on one token of each row.
#pragma once

#include "core/tasks/task.h"

namespace redco {

// The head reads a decoder's last token, and another model's first. Outside training it outputs its scores.
Value class_loss(const Scope& root, const Model& model, Value hidden, int64_t classes);
void add_classes(Batch& batch, std::span<const Row> rows, BatchShape shape);

// For the first `rows` rows of a batch's scores.
std::vector<Prediction> class_probabilities(std::span<const float> scores, int64_t rows, int64_t classes);

}  // namespace redco
