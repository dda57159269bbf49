// Giving a text, or a pair of texts, a class.
#include "core/data/examples/encoder.h"
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace classification {
namespace {

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  return labelled_text_columns(reading, "label", spelling_of("label", "labels"), Evidence::strong);
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example = encoder.encode_input(record);
  example.labels = FramedText{encoder.classes().ids_of(record)};
  return only(std::move(example));
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) { return token_fields_and(pooled_class_fields()); }

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  return pooled_class_loss(root, model, run_body(root, model, shape), shape);
}

}  // namespace
}  // namespace classification

Task classification_task() {
  const Task task{.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                           .labels = example_class_field(),
                           .columns = classification::columns,
                           .encode = classification::encode,
                           .encode_query = encode_text_query},
                  .inputs = classification::inputs,
                  .loss = classification::loss};
  return with_example_classes(with_text_head(task, probabilities_of));
}

}  // namespace redco
