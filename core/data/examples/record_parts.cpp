#include "core/data/examples/record_parts.h"

#include <algorithm>

#include "core/data/image/image.h"
#include "core/data/readers/files.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

// In a spreadsheet a list is JSON in a cell. Other text that opens with a bracket is just text.
bool holds_messages(const Datum::Member& column) {
  const auto* text = column.datum.as<std::string>();
  if (text == nullptr) return column.datum.as<Datum::List>() != nullptr;
  std::string opening = text->substr(0, 64);
  std::erase_if(opening, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  std::ranges::replace(opening, '\'', '"');
  return opening.starts_with(R"([{"role")") ||
         (opening.starts_with(R"([{"content")") && text->find("role") != std::string::npos);
}

bool opens_with(std::span<const ChatMessage> messages, std::span<const ChatMessage> opening) {
  const auto are_same = [](const ChatMessage& first, const ChatMessage& second) {
    return first.role == second.role && first.content == second.content;
  };
  return std::ranges::mismatch(opening, messages, are_same).in1 == opening.end();
}

// Hermes's data lists its tools in the system message, and again in a column.
bool lists_tools(const ChatMessage& message, const Datum::List& tools) {
  const size_t list = message.content.find("<tools>");
  const auto is_listed = [&](const Datum& tool) {
    const Datum* function = find_member(tool, "function");
    const Datum* name = function == nullptr ? nullptr : find_member(*function, "name");
    const auto* text = name == nullptr ? nullptr : name->as<std::string>();
    return text != nullptr && (message.content.find('"' + *text + '"', list) != std::string::npos ||
                               message.content.find('\'' + *text + '\'', list) != std::string::npos);
  };
  return is_instruction(message) && std::ranges::all_of(tools, is_listed);
}

std::string optional_text(const MatchedRecord& record, std::string_view name) {
  const Datum::Member* column = record.find(name);
  return column == nullptr ? "" : text_in(*column, record.place);
}

std::string request_in(const MatchedRecord& record) {
  if (record.form != Form::instruction) return text_in(record.at("prompt"), record.place);
  const std::string instruction = text_in(record.at("instruction"), record.place);
  const std::string input = optional_text(record, "input");
  return strip_white_space(input).empty() ? instruction : instruction + "\n\n" + input;
}

const Datum::Member* filled_column(const MatchedRecord& record, std::string_view name) {
  const Datum::Member* column = record.find(name);
  return column == nullptr || is_void(column->datum) ? nullptr : column;
}

std::string label_of(const Datum::Member& column) { return fmt::format("'{:.40}'", column.name); }

std::vector<ChatMessage> turns_in(const MatchedRecord& record, Reading reading) {
  const bool is_example = reading == Reading::examples;
  if (record.form == Form::chat) {
    std::vector<ChatMessage> messages = read_messages(record.at("messages"), record.place, record.ignored);
    if (!is_example && !messages.empty() && messages.back().role == "assistant") messages.pop_back();
    return messages;
  }
  const bool may_hold_messages = record.form == Form::prompt_and_completion;
  const Datum::Member& question = record.at(may_hold_messages ? "prompt" : "instruction");
  std::vector<ChatMessage> messages = may_hold_messages && holds_messages(question)
                                          ? read_messages(question, record.place, record.ignored)
                                          : std::vector{make_message("user", request_in(record), label_of(question))};
  for (ChatMessage& message : messages) message.is_trained = false;
  if (!is_example) return messages;
  const Datum::Member& answer = answer_in(record);
  if (may_hold_messages && holds_messages(answer)) {
    std::vector<ChatMessage> turns = read_messages(answer, record.place, record.ignored);
    // UltraFeedback's answers are whole chats, which repeat the prompt.
    const bool repeats = !record.ignored.has_all() && turns.size() > messages.size() && opens_with(turns, messages);
    messages.insert(messages.end(), turns.begin() + (repeats ? std::ssize(messages) : 0), turns.end());
  } else {
    messages.push_back(make_message("assistant", text_in(answer, record.place), label_of(answer)));
  }
  return messages;
}

void add_system_message(const MatchedRecord& record, const Datum::Member& column, std::vector<ChatMessage>& messages) {
  const std::string text = text_in(column, record.place);
  if (record.ignored.has_all() ? messages[0].role != "system" : !is_instruction(messages[0])) {
    messages.insert(messages.begin(), make_message("system", text, label_of(column)));
  } else if (messages[0].content.find(strip_white_space(text)) == std::string::npos && !record.ignored.has_all()) {
    fail_at(record.place,
            fmt::format("this chat has a system message, and the column {0} has another; keep one, or add "
                        "{0} to dataset.ignore_columns",
                        label_of(column)));
  }
}

}  // namespace

std::string plain_request_in(const MatchedRecord& record) {
  for (const std::string_view name : {"history", "tools", "chat_template_kwargs"}) {
    const Datum::Member* column = filled_column(record, name);
    if (column == nullptr || record.ignored.has_all()) continue;
    fail_at(record.place,
            fmt::format("the column {0} needs a chat template, and none is used; set 'chat_template' for a "
                        "decoder, or add {0} to dataset.ignore_columns",
                        label_of(*column)));
  }
  std::string system = optional_text(record, "system");
  if (system.empty()) system = record.default_system;
  return system.empty() ? request_in(record) : system + "\n\n" + request_in(record);
}

const Datum::Member& answer_in(const MatchedRecord& record) {
  return record.at(record.form == Form::instruction ? "output" : "completion");
}

bool has_messages(const MatchedRecord& record) {
  if (record.form != Form::prompt_and_completion) return record.form == Form::chat;
  const Datum::Member* completion = record.find("completion");
  return holds_messages(record.at("prompt")) || (completion != nullptr && holds_messages(*completion));
}

Chat chat_in(const MatchedRecord& record, Reading reading) {
  Chat chat{.messages = turns_in(record, reading), .place = record.place, .ignored = record.ignored};
  std::vector<ChatMessage>& messages = chat.messages;
  if (messages.empty()) return chat;
  if (const Datum::Member* column = filled_column(record, "history")) {
    const std::vector<ChatMessage> history = read_history(*column, record.place, record.ignored);
    const auto turns = messages.begin() + (is_instruction(messages[0]) ? 1 : 0);
    const bool is_repeated = opens_with(messages, history) || opens_with({turns, messages.end()}, history);
    if (record.form != Form::chat || !is_repeated) messages.insert(turns, history.begin(), history.end());
  }
  if (const Datum::Member* column = record.find("system")) add_system_message(record, *column, messages);
  if (!record.default_system.empty() && !is_instruction(messages[0]))
    messages.insert(messages.begin(), make_message("system", std::string(record.default_system), "dataset.system"));
  if (const Datum::Member* column = filled_column(record, "tools")) chat.tools = read_tools(*column, record.place);
  if (!record.ignored.has_all() && lists_tools(messages[0], chat.tools)) chat.tools.clear();
  if (const Datum::Member* column = filled_column(record, "chat_template_kwargs")) {
    chat.variables = object_in(without_nulls(column->datum), label_of(*column), record.place);
  }
  return chat;
}

std::string image_in(const MatchedRecord& record) {
  const Path& file = *record.place.path;
  if (is_named_like_image(file)) {
    check_image(file);
    return std::filesystem::absolute(file).string();
  }
  const Path image = std::filesystem::absolute(file).parent_path() / text_in(record.at("image"), record.place);
  try {
    check_image(image);
  } catch (const Error& error) {
    fail_at(record.place, error.what());
  }
  return image.string();
}

void fail_empty_query(const FilePlace& place) {
  fail_at(place, "this record has nothing to predict from; fill it in, or remove it");
}

bool is_empty_query(const MatchedRecord& record) {
  const auto is_blank_text = [&](std::string_view name) {
    const Datum::Member* column = record.find(name);
    const auto* text = column == nullptr ? nullptr : column->datum.as<std::string>();
    return column == nullptr || (text != nullptr && strip_white_space(*text).empty());
  };
  return std::ranges::all_of(record.declared->inputs, is_blank_text, &Column::read_as) && is_blank_text("input") &&
         is_blank_text("text_pair");
}

}  // namespace redco
