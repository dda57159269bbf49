// Predicting each token of a target from a source and the target so far. A row's labels are the target, with its end
// token.
#include <algorithm>
#include <numeric>

#include "core/base/units.h"
#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/data/examples/record_parts.h"
#include "core/tasks/generation.h"
#include "core/tasks/inputs.h"
#include "core/tasks/request_forms.h"
#include "core/tasks/spelling.h"

namespace redco {
namespace seq2seq {
namespace {

Field target_field() { return {"labels", FieldType::token_id, Per::target_token}; }

std::string advise_on_example(const DataRecord& record, const ColumnMatcher& /*matcher*/) {
  const std::vector<std::string> texts = text_columns_of(record);
  if (texts.empty()) return "";
  if (std::string named = advise_question_and_answer(record); !named.empty()) return named;
  if (texts.size() == 1) return "Add a column of targets";
  return advise_mapping(fmt::format("prompt: {}, completion: {}", texts[0], texts[1]));
}

Columns columns(const DatasetOptions& /*options*/, Reading reading) {
  if (reading == Reading::queries) {
    // Beside an `instruction`, a `prompt` with no completion is another rendering of it.
    return {.forms = {{Form::token_ids, {"input_ids"}, {}, {"attention_mask"}},
                      prompt_form(Reading::examples),
                      instruction_form(reading),
                      prompt_form(reading),
                      {Form::text, {"text"}},
                      query_form(reading)},
            .wanted = "'text', 'prompt', 'instruction' or 'input_ids'",
            .advise = advise_input};
  }
  return {.forms = {preference_form(),
                    {Form::token_ids, {"input_ids"}, {"labels"}, {"attention_mask"}},
                    prompt_form(reading),
                    instruction_form(reading),
                    query_form(reading)},
          .wanted =
              "'prompt' with 'completion', 'instruction' with 'output', or 'input_ids' with 'labels', one of which "
              "seq2seq needs",
          .usual = "'prompt' and 'completion'",
          .advise = advise_on_example};
}

Example encode_request(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (record.form == Form::token_ids || record.form == Form::text) return encoder.encode_input(record);
  if (has_messages(record)) {
    fail_at(record.place, "this record holds messages, and seq2seq takes its prompt and completion as text");
  }
  Example example{.input = encoder.encode_framed(plain_request_in(record)), .place = record.place};
  encoder.check_tokenized(example.input.joined(), record.place);
  return example;
}

FramedText encode_target(const MatchedRecord& record, ExampleEncoder& encoder) {
  const std::string answer = text_in(answer_in(record), record.place);
  if (encoder.skips_answer(answer, record.ignored)) return {};
  FramedText target = encoder.encode_framed(answer);
  target.frame.after.clear();
  encoder.close_text(target.frame.after);
  // Generation would stop at the frame's own end token, before the job's.
  if (!encoder.options().tokenizer.eos_token.empty()) target.frame.after = {encoder.end_token()};
  encoder.check_tokenized(target.joined(), record.place);
  return target;
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  Example example = encode_request(record, encoder);
  if (record.form != Form::token_ids) example.labels = encode_target(record, encoder);
  return only(std::move(example));
}

// The decoder is fed the start token, and then the target one place later.
void fill_decoder_ids(const InputSlot& slot) {
  for (size_t place = 0; place < slot.values.size(); ++place) {
    const int32_t token = place == 0 ? slot.collation.start_token : slot.row.labels[place - 1];
    slot.values[place] = token == kIgnoredLabel ? slot.collation.padding_token : token;
  }
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  const auto of_decoder = [](const char* name, FieldType type) {
    return Field{std::string(kDecoderPrefix) + name, type, Per::target_token};
  };
  const auto count_up = [](const InputSlot& slot) {
    std::iota(slot.values.begin(), slot.values.end(), slot.collation.first_position);
  };
  const auto first_example = [](const InputSlot& slot) { std::ranges::fill(slot.values, 1); };
  return token_fields_and({{of_decoder("input_ids", FieldType::token_id), fill_decoder_ids},
                           {of_decoder("positions", FieldType::integer), count_up},
                           {of_decoder(kSegmentsInput, FieldType::example_number), first_example},
                           targets_field(target_field())});
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  Source source = encode_source(root, model, shape);
  Tokens targets = token_inputs(root.graph(), model, decoder_stack(shape, shape.target_length));
  targets.usual_segment = ceil_div(shape.usual_example * shape.target_length, shape.length);
  source.usual_segment = shape.usual_example;
  return token_loss(root, model, model.decoder(root, targets, source), shape);
}

std::vector<Question> questions_in(const Row& row) { return {{.prompt = {row.input_ids}, .answer = row.labels}}; }

std::vector<Prediction> predict(std::span<const Row> sources, const Collation& collation, const RunPass& run) {
  const std::vector<Row> prompts(sources.size(), {{&collation.start_token, 1}});
  return generate(prompts, sources, collation, run);
}

}  // namespace
}  // namespace seq2seq

Task seq2seq_task() {
  return {.data = {.models = {ModelKind::encoder_decoder},
                   .is_default = true,
                   .labels = seq2seq::target_field(),
                   .generates = true,
                   .columns = seq2seq::columns,
                   .encode = seq2seq::encode,
                   .encode_query = seq2seq::encode_request},
          .class_ending = "ForConditionalGeneration",
          .peft_type = "SEQ_2_SEQ_LM",
          .inputs = seq2seq::inputs,
          .loss = seq2seq::loss,
          .measure = measure_perplexity,
          .questions = seq2seq::questions_in,
          .passes = {add_prompt_pass, add_token_pass},
          .predict = seq2seq::predict,
          .answer = answer_with_tokens,
          .show = show_with_label_tokens};
}

}  // namespace redco
