#include "core/data/examples.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/data/unicode.h"

namespace redco {
namespace {

std::vector<int64_t> read_numbers(const Datum::Member& column, const Place& place) {
  std::vector<int64_t> numbers;
  for (const Datum& item : list_in(column, place, "a list of whole numbers")) {
    const std::optional<int64_t> number = whole_number(item);
    if (!number) {
      fail_at(place,
              fmt::format("{}[{}] must be a whole number, and is {}", column.name, numbers.size(), kind_of(item)));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

void check_length(const Datum::Member& column, size_t length, const Example& example) {
  if (length == example.input_ids.size()) return;
  fail_at(example.place, fmt::format("'{}' has {} for {}; give one for each token", column.name,
                                     counted(length, "value"), counted(std::ssize(example.input_ids), "input id")));
}

// Rows that were padded beforehand would teach the model their padding.
void remove_padding(const Datum::Member& column, Example& example) {
  const std::vector<int64_t> mask = read_numbers(column, example.place);
  check_length(column, mask.size(), example);
  if (std::ranges::any_of(mask, [](int64_t value) { return value != 0 && value != 1; })) {
    fail_at(example.place, fmt::format("'{}' may hold only 0 and 1", column.name));
  }
  const auto compact = [&](std::vector<int32_t>& ids) {
    size_t kept = 0;
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 1) ids[kept++] = ids[i];
    }
    ids.resize(kept);
  };
  compact(example.input_ids);
  if (example.labels) compact(*example.labels);
}

std::vector<int32_t> read_ids(const Datum::Member& column, const Place& place, bool are_labels, int64_t vocab_size) {
  std::vector<int32_t> ids;
  for (const int64_t id : read_numbers(column, place)) {
    if ((id < 0 || id >= vocab_size) && (!are_labels || id != kIgnoredLabel)) {
      fail_at(place, fmt::format("{}[{}] is {}, outside the model's vocabulary (0 to {}); {}", column.name, ids.size(),
                                 id, vocab_size - 1,
                                 are_labels ? "a label that is not trained is -100" : "use the model's own tokenizer"));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

Example read_token_ids(const MatchedRecord& record, int64_t vocab_size) {
  Example example{.input_ids = read_ids(record.at("input_ids"), record.place, false, vocab_size),
                  .place = record.place};
  if (const Datum::Member* labels = record.find("labels")) {
    example.labels = read_ids(*labels, record.place, true, vocab_size);
    check_length(*labels, example.labels->size(), example);
  }
  if (const Datum::Member* mask = record.find("attention_mask")) remove_padding(*mask, example);
  return example;
}

// `marks` are where the trained stretches begin and end, in turn.
std::vector<int32_t> labels_within(std::span<const size_t> marks, const std::vector<int32_t>& ids) {
  std::vector<int32_t> labels(ids.size(), kIgnoredLabel);
  for (size_t mark = 0; mark < marks.size(); mark += 2) {
    for (size_t at = marks[mark]; at < marks[mark + 1]; ++at) labels[at] = ids[at];
  }
  return labels;
}

// In a spreadsheet a list is JSON in a cell. Other text that opens with a bracket is just text.
bool holds_messages(const Datum::Member& column) {
  const auto* text = column.datum.as<std::string>();
  if (text == nullptr) return column.datum.as<Datum::List>() != nullptr;
  return text->starts_with(R"([{"role")") || text->starts_with("[{'role'");
}

std::string optional_text(const MatchedRecord& record, std::string_view name) {
  const Datum::Member* column = record.find(name);
  return column == nullptr ? "" : text_in(*column, record.place);
}

}  // namespace

Tokenizer TokenizerLoader::copy() {
  const std::scoped_lock lock(mutex_);
  return loaded_ ? *loaded_ : loaded_.emplace(source_);
}

Example ExampleEncoder::encode(const MatchedRecord& record, Findings& findings) {
  switch (record.form) {
    case Form::token_ids: return read_token_ids(record, options_.vocab_size);
    case Form::chat: return encode_chat(read_messages(record.at("messages"), record.place, findings), record, findings);
    case Form::prompt_and_completion: return encode_prompt_and_completion(record, findings);
    case Form::instruction: return encode_instruction(record, findings);
    case Form::text: {
      Example example = encode_joined("", text_in(record.at("text"), record.place), record.place, findings);
      example.overlong_default = Overlong::split;
      return example;
    }
  }
  fail_internal("unknown form of record");
}

std::vector<int32_t> ExampleEncoder::encode(const Passage& passage, Findings& findings) {
  std::vector<int32_t> ids;
  tokenizer().encode(passage.text, ids);
  check_tokenized(ids, passage.place, true);
  ids.erase(ids.begin(), ids.begin() + std::min(passage.overlap_tokens, ids.size()));
  if (passage.opens_file) open_text(ids);
  if (passage.closes_file) close_text(ids, findings);
  if (passage.opens_file || passage.closes_file) check_tokenized(ids, passage.place, false);
  return ids;
}

Example ExampleEncoder::encode_prompt_and_completion(const MatchedRecord& record, Findings& findings) {
  const Datum::Member& prompt = record.at("prompt");
  const Datum::Member& completion = record.at("completion");
  if (!holds_messages(prompt) && !holds_messages(completion)) {
    if (!options_.chat_template.text.empty()) {
      findings.note(
          "prompts and completions are joined as they are, without this model's chat template; to use it, give lists "
          "of messages, or map the columns to 'instruction' and 'output'");
    }
    return encode_joined(text_in(prompt, record.place), text_in(completion, record.place), record.place, findings);
  }
  const auto messages_in = [&](const Datum::Member& column, const char* role) {
    if (holds_messages(column)) return read_messages(column, record.place, findings);
    return std::vector{make_message(role, text_in(column, record.place))};
  };
  std::vector<Message> messages = messages_in(prompt, "user");
  for (Message& message : messages) message.is_trained = false;
  for (Message& message : messages_in(completion, "assistant")) messages.push_back(std::move(message));
  return encode_chat(std::move(messages), record, findings);
}

Example ExampleEncoder::encode_instruction(const MatchedRecord& record, Findings& findings) {
  std::string request = text_in(record.at("instruction"), record.place);
  if (const std::string input = optional_text(record, "input"); !strip_white_space(input).empty()) {
    request += "\n\n" + input;
  }
  const std::string answer = text_in(record.at("output"), record.place);
  if (!options_.chat_template.text.empty()) {
    return encode_chat({make_message("user", request), make_message("assistant", answer)}, record, findings);
  }
  if (const std::string system = optional_text(record, "system"); !system.empty()) request.insert(0, system + "\n\n");
  return encode_joined(request + "\n\n", answer, record.place, findings);
}

// The two are tokenized as one text. A token that has some of each is trained.
Example ExampleEncoder::encode_joined(const std::string& prompt, const std::string& completion, const Place& place,
                                      Findings& findings) {
  Example example{.place = place};
  std::vector<int32_t>& ids = example.input_ids;
  size_t first_trained = prompt.size();
  tokenizer().encode(prompt + completion, ids, {&first_trained, 1});
  const size_t unframed = ids.size();
  open_text(ids);
  first_trained += ids.size() - unframed;
  close_text(ids, findings);
  check_tokenized(ids, place, false);
  if (!prompt.empty() && options_.train_on != TrainOn::all) {
    example.labels = labels_within(std::vector{first_trained, ids.size()}, ids);
  }
  return example;
}

// The template alone decides on a begin token, as in transformers.
Example ExampleEncoder::encode_chat(std::vector<Message> messages, const MatchedRecord& record, Findings& findings) {
  Example example{.place = record.place};
  if (messages.empty()) return example;
  if (const std::string system = optional_text(record, "system"); !system.empty() && messages[0].role != "system") {
    messages.insert(messages.begin(), make_message("system", system));
  }
  bool may_train = options_.train_on != TrainOn::all;
  for (size_t index = messages.size(); index-- > 0;) {
    Message& message = messages[index];
    message.is_trained = message.is_trained && may_train;
    if (message.role == "assistant" && options_.train_on == TrainOn::last_assistant) may_train = false;
  }
  Datum tools;
  if (const Datum::Member* column = record.find("tools")) {
    if (Datum::List list = list_in(*column, record.place, "a list of tools"); !list.empty())
      tools.value = std::move(list);
  }

  const ChatFormat& format = chat_format(!tools.is_null(), record.place);
  RenderedChat chat;
  try {
    chat = format.render(messages, tools, findings);
  } catch (const Error& error) {
    fail_at(record.place, fmt::format("the chat template fails on this record: {}", error.what()));
  }
  std::vector<int32_t>& ids = example.input_ids;
  tokenizer().encode(chat.text, ids, chat.trained_marks);
  findings.end_token = tokenizer().end_token();
  findings.end_of_turn_token = format.end_of_turn_token();
  if (!format.end_of_turn_token() && messages.back().role == "assistant") {
    findings.note("the chat template ends a turn with no special token, so the end token is added to each chat");
    ids.push_back(end_token(findings));
    if (messages.back().is_trained) chat.trained_marks.back() = ids.size();
  }
  check_tokenized(ids, record.place, false);
  if (options_.train_on != TrainOn::all) example.labels = labels_within(chat.trained_marks, ids);
  return example;
}

Tokenizer& ExampleEncoder::tokenizer() { return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(loader_.copy()); }

const ChatFormat& ExampleEncoder::chat_format(bool has_tools, const Place& place) {
  const ChatTemplateSource& source = options_.chat_template;
  if (source.text.empty()) {
    fail_at(place,
            "this record is a chat, and the model has no chat template; set 'chat_template' to a Jinja file, "
            "or to the name of a model that has one");
  }
  const bool is_apart = has_tools && !source.tools_text.empty();
  std::optional<ChatFormat>& format = is_apart ? tools_format_ : chat_format_;
  return format ? *format : format.emplace(is_apart ? source.tools_text : source.text, source, tokenizer());
}

int32_t ExampleEncoder::end_token(Findings& findings) {
  findings.end_token = tokenizer().end_token();
  if (findings.end_token) return *findings.end_token;
  fail_input("{}: the tokenizer has no end token; set 'eos_token' in its tokenizer_config.json",
             options_.tokenizer.folder.string());
}

// Text that went through a chat template already spells the begin token.
void ExampleEncoder::open_text(std::vector<int32_t>& ids) {
  const std::vector<int32_t>& before = tokenizer().frame().before;
  const bool is_open = std::ranges::mismatch(before, ids).in1 == before.end();
  if (!is_open) ids.insert(ids.begin(), before.begin(), before.end());
}

void ExampleEncoder::close_text(std::vector<int32_t>& ids, Findings& findings) {
  const int32_t end = end_token(findings);
  const std::vector<int32_t>& after = tokenizer().frame().after;
  ids.insert(ids.end(), after.begin(), after.end());
  if (after.empty() || after.back() != end) ids.push_back(end);
}

void ExampleEncoder::check_tokenized(std::span<const int32_t> ids, Place place, bool spans_lines) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id < 0 || id >= options_.vocab_size; });
  if (outside == ids.end()) return;
  if (spans_lines) place.line += std::ranges::count(tokenizer().decode({ids.begin(), outside}), '\n');
  fail_at(place,
          fmt::format("the tokenizer gives id {} here, outside the model's vocabulary (0 to {}); use the model's "
                      "own tokenizer, or a model with a vocab_size of at least {}",
                      *outside, options_.vocab_size - 1, std::max(tokenizer().vocab_size(), *outside + 1)));
}

}  // namespace redco
