// Giving a text, or a pair of texts, a class.
#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/tasks/classes.h"
#include "core/tasks/inputs.h"

namespace redco {
namespace classification {
namespace {

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  const std::vector<Column> beside_ids{"attention_mask", "token_type_ids"};
  if (reading == Reading::queries) {
    return {.forms = {{Form::token_ids, {"input_ids"}, {}, beside_ids}, {Form::text, {"text"}, {}, {"text_pair"}}},
            .wanted = "'text' or 'input_ids'",
            .advise = advise_input};
  }
  // Other tasks have `labels` too.
  const Column labels = spelling_of("label", "labels");
  return {.forms = {{Form::token_ids, {"input_ids"}, {"label"}, beside_ids, {}, Evidence::strong},
                    {Form::token_ids, {"input_ids"}, {labels}, beside_ids, {}, Evidence::none},
                    {Form::text, {"text"}, {"label"}, {"text_pair"}, {}, Evidence::strong},
                    {Form::text, {"text"}, {labels}, {"text_pair"}, {}, Evidence::weak}},
          .wanted = "'label' with 'text' or 'input_ids', which classification needs",
          .usual = "'text' and 'label'",
          .advise = advise_input_and_class};
}

Example encode_query(const MatchedRecord& record, ExampleEncoder& encoder) { return encoder.encode_input(record); }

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
  return with_example_classes({.data = {.models = {ModelKind::decoder, ModelKind::encoder},
                                        .labels = example_class_field(),
                                        .columns = classification::columns,
                                        .encode = classification::encode,
                                        .encode_query = classification::encode_query},
                               .class_ending = "ForSequenceClassification",
                               .peft_type = "SEQ_CLS",
                               .has_head = [](const Model& model) { return model.classify != nullptr; },
                               .inputs = classification::inputs,
                               .loss = classification::loss});
}

}  // namespace redco
