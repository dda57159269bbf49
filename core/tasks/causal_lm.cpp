// Predicting each token from those before it: plain text, prompts with their completions, and chats.
//
// A row's labels are as long as its tokens, and are not shifted. Position i is trained to predict labels[i + 1], unless
// that is kIgnoredLabel or belongs to the next example.
#include "core/tasks/causal_lm.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/data/examples/column_advice.h"
#include "core/data/examples/encoder.h"
#include "core/data/examples/record_parts.h"
#include "core/spec/yaml.h"
#include "core/tasks/generation.h"
#include "core/tasks/inputs.h"
#include "core/tasks/request_forms.h"
#include "core/tasks/spelling.h"
#include "core/text/unicode.h"

namespace redco {
namespace causal_lm {
namespace {

// Columns.

ColumnForm chat_form(Column messages) { return with_chat_columns({Form::chat, {messages}, {}, {"tools", "system"}}); }

std::string advise_on_chat(const DataRecord& record) {
  for (const auto& [name, datum] : record.columns) {
    if (const auto* list = datum.as<Datum::List>(); list == nullptr || list->empty()) continue;
    return fmt::format(
        "If '{0}' is a chat, set dataset.columns to {{messages: {1}}}; if it holds the records, save that list as the "
        "whole file",
        name, yaml_string(name));
  }
  return "";
}

std::string advise_on_query(const DataRecord& record, const ColumnMatcher& matcher) {
  const std::string chat = advise_on_chat(record);
  return chat.empty() ? advise_input(record, matcher) : chat;
}

std::string advise_on_example(const DataRecord& record, const ColumnMatcher& matcher) {
  if (std::string chat = advise_on_chat(record); !chat.empty()) return chat;
  const std::vector<std::string> texts = text_columns_of(record);
  if (texts.empty()) return "";
  if (std::string named = advise_question_and_answer(record); !named.empty()) return named;
  if (matcher.find(record, "label") != nullptr) return advise_input_and_class(record, matcher);
  if (texts.size() == 1) return advise_input(record, matcher);
  return fmt::format("{}, or {{prompt: {}, completion: {}}}", advise_input(record, matcher), texts[0], texts[1]);
}

// Beside an `instruction`, a `prompt` with no completion is another rendering of it.
Columns query_columns() {
  return {.forms = {{Form::token_ids, {"input_ids"}, {}, {"attention_mask"}},
                    chat_form("messages"),
                    chat_form(spelling_of("messages", "conversations")),
                    prompt_form(Reading::examples),
                    instruction_form(Reading::queries),
                    prompt_form(Reading::queries),
                    {Form::text, {"text"}},
                    query_form(Reading::queries)},
          .wanted = "'text', 'messages', 'prompt', 'instruction' or 'input_ids'",
          .advise = advise_on_query};
}

// Published sets often add `text` as a rendering of the other columns, so it comes late.
Columns columns(const DatasetOptions& options, Reading reading) {
  if (reading == Reading::queries) return query_columns();
  std::vector<ColumnForm> forms;
  const auto add = [&](ColumnForm form) { forms.emplace_back(std::move(form)).evidence = Evidence::strong; };
  // A record with a class is meant for another task, unless the job names this one.
  const auto refuse_class = [&](ColumnForm form) {
    form.refusal =
        "this record has a 'label', and the first of the training data has none; give them all one, or set 'task: "
        "causal_lm' to ignore that column";
    if (!options.task) forms.push_back(std::move(form));
  };
  forms.emplace_back(preference_form()).evidence = Evidence::weak;  // so that dpo wins, whatever else the record has
  refuse_class({Form::token_ids, {"input_ids"}, {"label"}, {"attention_mask", "token_type_ids"}});
  add({Form::token_ids, {"input_ids"}, {}, {"labels", "attention_mask"}, {kLossMasks.begin(), kLossMasks.end()}});
  add(chat_form("messages"));
  add(chat_form(spelling_of("messages", "conversations")));
  add(prompt_form(reading));
  add(instruction_form(reading));
  refuse_class({Form::text, {"text"}, {"label"}, {"text_pair"}});
  if (!IgnoredNames{options.ignore_columns}.has_all()) refuse_class({Form::text, {"text"}, {"labels"}, {"text_pair"}});
  add({Form::text, {"text"}});
  add(query_form(reading));
  return {.forms = std::move(forms),
          .wanted = "'text', 'messages', 'prompt' with 'completion', 'instruction' with 'output', or 'input_ids'",
          .advise = advise_on_example};
}

// From records to examples. An example's special tokens are among its ids, since a cut need spare none of them.

// `marks` are where the trained stretches begin and end, in turn.
std::vector<int32_t> labels_within(std::span<const size_t> marks, const std::vector<int32_t>& ids) {
  std::vector<int32_t> labels(ids.size(), kIgnoredLabel);
  for (size_t mark = 0; mark < marks.size(); mark += 2) {
    for (size_t at = marks[mark]; at < marks[mark + 1]; ++at) labels[at] = ids[at];
  }
  return labels;
}

// The begin token stays when a prompt loses its start.
FramedText with_opening_apart(std::vector<int32_t> ids, const SpecialFrame& frame) {
  const auto [opening_end, text] = std::ranges::mismatch(frame.before, ids);
  return {.ids = {text, ids.end()}, .frame = {.before = {frame.before.begin(), opening_end}}};
}

bool is_chat(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (has_messages(record)) return true;
  if (encoder.options().chat_template.text.empty()) return false;
  if (record.form != Form::prompt_and_completion) return record.form == Form::instruction;
  return !encoder.chat_format(false, record.place).has_written(text_in(record.at("prompt"), record.place));
}

// For a record with a question that is no chat. A prompt that the template wrote has its system text and tools in it.
std::string joined_prompt_in(const MatchedRecord& record, const DatasetOptions& options) {
  if (record.form == Form::instruction) return plain_request_in(record) + "\n\n";
  return options.chat_template.text.empty() ? plain_request_in(record) : text_in(record.at("prompt"), record.place);
}

// One example, unless the chat's turns cannot share one. The template alone decides on a begin token, as in
// transformers.
std::vector<Example> encode_chat(Chat chat, ExampleEncoder& encoder) {
  const FilePlace place = chat.place;
  if (chat.messages.empty()) return only({.place = place});
  const TrainedTurns train_on = encoder.options().train_on;
  bool may_train = true;
  for (size_t index = chat.messages.size(); index-- > 0;) {
    ChatMessage& message = chat.messages[index];
    const bool may_be_gap = message.calls.empty() && message.reasoning.empty() && !message.has_weight;
    message.is_trained =
        message.is_trained && may_train && !(may_be_gap && encoder.skips_answer(message.content, chat.ignored));
    if (message.role == "assistant" && train_on == TrainedTurns::last_assistant) may_train = false;
  }
  const ChatFormat& format = encoder.chat_format(!chat.tools.empty(), place);
  Findings& findings = encoder.findings();
  findings.end_token = encoder.tokenizer().end_token();
  findings.end_of_turn_token = format.end_of_turn_token();
  const Notify notify = [&](const std::string& note) { findings.note(note); };
  std::vector<Example> examples;
  for (RenderedChat& text : format.render(std::move(chat), train_on, notify)) {
    Example example{.place = place, .continues_record = !examples.empty()};
    std::vector<int32_t>& ids = example.input.ids;
    encoder.tokenize(text.text, ids, text.trained_marks);
    if (train_on == TrainedTurns::all && !text.trained_marks.empty()) text.trained_marks.back() = ids.size();
    if (text.lacks_end_token) {
      findings.note("the chat template ends a turn with no special token, so the end token is added to each chat");
      ids.push_back(encoder.end_token());
      text.trained_marks.back() = ids.size();
    }
    encoder.check_tokenized(ids, place);
    example.labels = FramedText{labels_within(text.trained_marks, ids)};
    examples.push_back(std::move(example));
  }
  return examples;
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (is_chat(record, encoder)) return encode_chat(chat_in(record, Reading::examples), encoder);
  if (record.form == Form::token_ids) return only(encoder.encode_input(record));
  if (record.form == Form::text) {
    Example example = encode_joined("", text_in(record.at("text"), record.place), record.place, encoder);
    example.overlong_default = OverlongRule::split;
    return only(std::move(example));
  }
  const std::string prompt = joined_prompt_in(record, encoder.options());
  const std::string answer = text_in(answer_in(record), record.place);
  if (encoder.skips_answer(answer, record.ignored)) return only({.place = record.place});
  return only(encode_joined(prompt, answer, record.place, encoder));
}

// Each file is one text, from the begin token to the end token.
void finish_passage(const TextPassage& passage, std::vector<int32_t>& ids, ExampleEncoder& encoder) {
  if (passage.opens_file) encoder.open_text(ids);
  if (passage.closes_file) encoder.close_text(ids);
  if (passage.opens_file || passage.closes_file) encoder.check_tokenized(ids, passage.place);
}

// Closing white space is cut otherwise when a word follows, as one does in training: a space joins that word, and
// GPT-2's blank line is two tokens instead of one. So the ids are those that two common answers agree on.
std::vector<int32_t> encode_before_answer(const std::string& prompt, Tokenizer& tokenizer) {
  const bool ends_with_space = strip_end(prompt, is_white_space).size() < prompt.size();
  std::vector<int32_t> ids;
  tokenizer.encode(ends_with_space ? prompt + "the" : prompt, ids);
  if (!ends_with_space) return ids;
  std::vector<int32_t> other;
  tokenizer.encode(prompt + "I", other);
  // The two answers are one token if both are unknown.
  if (!other.empty()) other.pop_back();
  ids.erase(std::ranges::mismatch(ids, other).in1, ids.end());
  return ids;
}

// The ids that training would have put before the answer.
Example encode_query(const MatchedRecord& record, ExampleEncoder& encoder) {
  if (record.form == Form::token_ids) return encoder.encode_input(record);
  const FilePlace& place = record.place;
  std::vector<int32_t> ids;
  if (is_chat(record, encoder)) {
    Chat chat = chat_in(record, Reading::queries);
    if (chat.messages.empty()) fail_empty_query(place);
    const ChatFormat& format = encoder.chat_format(!chat.tools.empty(), place);
    encoder.findings().end_of_turn_token = format.end_of_turn_token();
    ids = encode_before_answer(format.render_prompt(std::move(chat)), encoder.tokenizer());
  } else {
    if (record.form == Form::text) {
      encoder.tokenize(text_in(record.at("text"), place), ids);
    } else {
      const std::string prompt = joined_prompt_in(record, encoder.options());
      ids = encode_before_answer(prompt, encoder.tokenizer());
    }
    encoder.open_text(ids);
  }
  encoder.check_tokenized(ids, place);
  return {with_opening_apart(std::move(ids), encoder.tokenizer().frame())};
}

// Training and prediction.

void fill_next_labels(const InputSlot& slot) {
  for (int32_t example = 0; example < slot.row.examples(); ++example) {
    const auto [begin, end] = slot.row.range_of(example);
    for (int32_t token = begin; token + 1 < end; ++token) slot.values[token] = slot.row.labels[token + 1];
  }
}

std::vector<BatchInput> inputs(const Collation& /*collation*/) {
  return token_fields_and({targets_field({"labels"}, fill_next_labels)});
}

Value loss(const Scope& root, const Model& model, BatchShape shape) {
  return token_loss(root, model, run_body(root, model, shape), shape);
}

// An example's answer is its last run of trained tokens.
std::vector<Question> questions_in(const Row& row) {
  std::vector<Question> questions;
  for (int32_t example = 0; example < row.examples(); ++example) {
    auto [begin, end] = row.range_of(example);
    while (end > begin && row.labels[end - 1] == kIgnoredLabel) --end;
    int32_t first = end;
    while (first > begin + 1 && row.labels[first - 1] != kIgnoredLabel) --first;
    if (first < end)
      questions.push_back({{row.input_ids.subspan(begin, first - begin)}, row.labels.subspan(first, end - first)});
  }
  return questions;
}

std::vector<Prediction> predict(std::span<const Row> prompts, const Collation& collation, const RunPass& run) {
  return generate(prompts, {}, collation, run);
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  std::string text;
  for (int32_t example = 0; example < row.examples(); ++example) {
    const auto [begin, end] = row.range_of(example);
    const std::span labels = row.labels.subspan(begin, end - begin);
    std::vector<Insertion> marks;
    for (size_t token = 1; token <= labels.size(); ++token) {
      const bool is_open = marks.size() % 2 == 1;
      const bool is_trained = token < labels.size() && labels[token] != kIgnoredLabel;
      if (is_open != is_trained) marks.push_back({token, std::string(is_trained ? kOpenMark : kCloseMark)});
    }
    text +=
        fmt::format("--- row {}{}: {}, {} trained\n{}\n", number,
                    row.examples() > 1 ? fmt::format(", example {}", example + 1) : "", counted(end - begin, "token"),
                    format_count(end - begin - 1 - std::ranges::count(labels.subspan(1), kIgnoredLabel)),
                    text_with(row.input_ids.subspan(begin, end - begin), marks, spelling));
  }
  return text;
}

}  // namespace
}  // namespace causal_lm

Example encode_joined(const std::string& prompt, const std::string& completion, const FilePlace& place,
                      ExampleEncoder& encoder) {
  Example example{.place = place};
  std::vector<int32_t>& ids = example.input.ids;
  size_t first_trained = prompt.size();
  encoder.tokenize(prompt + completion, ids, {&first_trained, 1});
  const size_t unframed = ids.size();
  encoder.open_text(ids);
  first_trained += ids.size() - unframed;
  encoder.close_text(ids);
  encoder.check_tokenized(ids, place);
  if (!prompt.empty() && encoder.options().train_on != TrainedTurns::all) {
    example.labels = FramedText{causal_lm::labels_within(std::vector{first_trained, ids.size()}, ids)};
  }
  return example;
}

Task causal_lm_task() {
  return {.data = {.models = {ModelKind::decoder},
                   .is_default = true,
                   .predicts_next_token = true,
                   .generates = true,
                   .columns = causal_lm::columns,
                   .encode = causal_lm::encode,
                   .encode_query = causal_lm::encode_query,
                   .finish_passage = causal_lm::finish_passage},
          .class_ending = "ForCausalLM",
          .peft_type = "CAUSAL_LM",
          .inputs = causal_lm::inputs,
          .loss = causal_lm::loss,
          .measure = measure_perplexity,
          .questions = causal_lm::questions_in,
          .passes = {add_prompt_pass, add_token_pass},
          .predict = causal_lm::predict,
          .answer = answer_with_tokens,
          .show = causal_lm::show};
}

}  // namespace redco
