// Giving a text, or a pair of texts, a class.
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace {

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  return class_loss(root, model, model.body(root, token_inputs(root.graph(), model, main_stack(shape))), shape.classes);
}

Batch collate(std::span<const Row> rows, const Collation& collation) {
  Batch batch;
  add_tokens(batch, rows, main_stack(collation.shape), collation.first_position);
  add_classes(batch, rows, collation.shape);
  return batch;
}

void add_pass(const Scope& root, const Model& model, BatchShape shape) { loss(root, model, shape); }

std::vector<Prediction> predict(std::span<const Row> rows, const Collation& collation, const RunPass& run) {
  return class_probabilities(run(0, collate(rows, collation)), std::ssize(rows), collation.shape.classes);
}

}  // namespace

Task classification_task() { return {loss, collate, {add_pass}, predict}; }

}  // namespace redco
