#include "core/data/examples/unread_columns.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/splits.h"
#include "core/spec/yaml.h"
#include "core/text/chat/messages.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

// A mask or a weight of ones changes nothing.
bool is_all_true(const Datum& datum) {
  const auto* items = datum.as<Datum::List>();
  return items == nullptr ? truth_of(datum) == true : std::ranges::all_of(*items, is_all_true);
}

bool says_no(const Datum& datum) {
  const auto* text = datum.as<std::string>();
  return truth_of(datum) == false ||
         (text != nullptr && is_among(plain_name(*text), {"no", "n", "bad", "wrong", "incorrect", "rejected"}));
}

bool is_list(const Datum& datum) {
  const auto* text = datum.as<std::string>();
  return datum.as<Datum::List>() != nullptr || (text != nullptr && text->starts_with('['));
}

bool counts_up(const Datum& datum) {
  const auto* items = datum.as<Datum::List>();
  int64_t next = 0;
  return items != nullptr &&
         std::ranges::all_of(*items, [&](const Datum& item) { return whole_number(item) == next++; });
}

void add_texts(const Datum& datum, std::vector<std::string_view>& texts) {
  if (const auto* text = datum.as<std::string>()) {
    texts.push_back(strip_white_space(*text));
  } else if (const auto* items = datum.as<Datum::List>()) {
    for (const Datum& item : *items) add_texts(item, texts);
  } else if (const auto* members = datum.as<Datum::Map>()) {
    for (const auto& [name, value] : *members) {
      if (name != "role" && name != "from") add_texts(value, texts);
    }
  }
}

// Published sets often keep the parts beside the text that was made of them.
bool is_repeated_in(const MatchedRecord& matched, const Datum& datum) {
  std::vector<std::string_view> texts;
  add_texts(datum, texts);
  std::vector<std::string_view> read;
  for (const auto& [name, column] : matched.columns) add_texts(column->datum, read);
  const std::string all = fmt::format("{}", fmt::join(read, "\n"));
  return !texts.empty() &&
         std::ranges::all_of(texts, [&](std::string_view text) { return all.find(text) != std::string::npos; });
}

bool is_the_answer(const MatchedRecord& matched, const Datum& datum) {
  const auto* text = datum.as<std::string>();
  std::vector<std::string_view> read;
  for (const auto& [name, column] : matched.columns) add_texts(column->datum, read);
  return text != nullptr &&
         std::ranges::any_of(read, [&](std::string_view each) { return plain_name(each) == plain_name(*text); });
}

// A chat that has a question of its own stands alone, and a prompt beside it is only what that was made from.
bool is_chat_without_question(const MatchedRecord& matched) {
  if (matched.form != Form::chat) return false;
  const std::vector<ChatMessage> messages = read_messages(matched.at("messages"), matched.place, matched.ignored);
  const auto first_turn = std::ranges::find_if_not(messages, is_instruction);
  return first_turn != messages.end() && first_turn->role == "assistant";
}

// Whether a form with a question declares this name in one of these lists.
bool is_declared(std::string_view name, const ColumnUse& use,
                 std::initializer_list<std::vector<Column> ColumnForm::*> lists) {
  for (const ColumnForm& form : use.forms) {
    if (form.form != Form::chat && form.form != Form::prompt_and_completion && form.form != Form::instruction) continue;
    for (const auto list : lists) {
      if (std::ranges::count(form.*list, name, &Column::name) > 0) return true;
    }
  }
  return false;
}

// Each of these says what is wrong with passing the column over and how else to mend it, or nothing.
using Objection = std::optional<std::string>;

Objection about_loss(const std::string& name, const Datum& datum, const MatchedRecord& matched) {
  const bool is_mask = (name.ends_with("mask") || name.ends_with("masks")) && is_list(datum) &&
                       !is_among(name, {"special_tokens_mask", "attention_mask"});
  if (is_mask && !is_all_true(datum)) {
    return "is a mask that is not applied here. Give 'input_ids' with 'labels' that are -100 where nothing is trained";
  }
  const bool is_weight =
      is_among(name, {"weight", "weights", "sample_weight", "sample_weights", "loss_weight", "loss_weights",
                      "example_weight", "instance_weight", "token_weights", "loss_scale"});
  if (is_weight && !is_all_true(datum))
    return "weighs the loss, which is not supported. Repeat or remove records instead";
  if (name == "margin" && matched.declared->has("chosen") && truth_of(datum) != false)
    return "is the lead that the chosen text should have, which is not supported. Remove it";
  if (matched.form != Form::token_ids) return std::nullopt;
  const bool is_packed =
      (name == "position_ids" && !counts_up(datum)) ||
      (name == "seq_lengths" && datum.as<Datum::List>() != nullptr && datum.as<Datum::List>()->size() > 1);
  if (is_packed) return "says that this row holds several examples. Give each a record, and set dataset.packing";
  const bool tells_answer =
      is_among(name, {"prompt_len", "prompt_length", "label_ids", "target_ids", "completion_ids", "response_ids",
                      "output_ids", "decoder_input_ids", "prompt_ids", "prompt_input_ids", "response_start",
                      "completion_start", "shift_labels"}) ||
      (is_among(name, {"target", "targets"}) && datum.as<Datum::List>() != nullptr);
  if (tells_answer && matched.find("labels") == nullptr && matched.find("completion_mask") == nullptr) {
    return "tells the answer from the prompt, and is not read. Give 'labels' that are -100 for the prompt";
  }
  return std::nullopt;
}

Objection about_verdict(const std::string& name, const Datum& datum, const MatchedRecord& matched,
                        const ColumnUse& use) {
  if (is_among(name, {"chosen", "rejected", "rejected_response", "rejected_messages"})) {
    return "is preference data, which the tasks dpo and reward read from 'chosen' and 'rejected'. Use one of those, or "
           "keep the good answers alone";
  }
  // A job that names its task asks for a text's class to be passed over.
  const bool is_label = name == "label" || name == "labels";
  const bool is_class = matched.form == Form::text || (matched.form == Form::token_ids && datum.as<bool>() == nullptr);
  if (is_label && is_class) return std::nullopt;
  const std::string_view quality = std::string_view(name).substr(name.starts_with("is_") ? 3 : 0);
  const bool is_verdict = is_among(quality, {"kto_tag", "correct", "correctness", "desirable", "good", "accepted",
                                             "thumbs_up", "train", "trainable", "loss"});
  const bool is_outcome =
      matched.form != Form::text && is_among(quality, {"reward", "passed", "success", "solved", "resolved"});
  if (!is_label && !is_verdict && !is_outcome) return std::nullopt;
  // A label in words may be the very class that the answer spells.
  const bool is_bad =
      is_label ? truth_of(datum) == false || (says_no(datum) && !is_the_answer(matched, datum)) : says_no(datum);
  if (is_bad) return "marks this answer as bad, and it would be learned. Remove such records";
  if (truth_of(datum).has_value() || !is_label || (use.names_task && !is_list(datum))) return std::nullopt;
  return "may say which answers are good, or be the class to learn. Keep the good answers alone, or name the 'text' to "
         "classify in dataset.columns";
}

Objection about_answer(const std::string& name, const std::string& spelling, const MatchedRecord& matched,
                       const ColumnUse& use) {
  if (is_among(name,
               {"reasoning", "reasoning_content", "thinking", "cot", "complex_cot", "chain_of_thought", "rationale"})) {
    return "is reasoning that would not be learned. Give it as the 'reasoning_content' of the assistant's message";
  }
  const bool is_answer = is_declared(name, use, {&ColumnForm::answers});
  if (matched.form == Form::chat && is_answer) {
    return fmt::format("is an answer that would not be learned. Set dataset.columns: {{prompt: {}, completion: {}}}",
                       yaml_string(matched.at("messages").name), yaml_string(spelling));
  }
  if (matched.form != Form::text || use.names_task || use.maps_text) return std::nullopt;
  if (!is_answer && !is_among(name, {"answer", "summary", "target", "class", "sentiment"})) return std::nullopt;
  return fmt::format(
      "looks like what is to be learned, and 'text' alone would be. Set dataset.columns to {{prompt: text, "
      "completion: {0}}} or {{label: {0}}}",
      yaml_string(spelling));
}

Objection about_context(const std::string& name, const MatchedRecord& matched, const ColumnUse& use) {
  if (is_among(name, {"context", "contexts", "passage", "passages", "documents", "text_pair", "text2", "text_b",
                      "sentence2", "question2", "hypothesis"})) {
    return fmt::format(
        "is part of the question, and the model would not see it. Join it to the text, or name it in "
        "dataset.columns as the {}",
        matched.declared->has("text_pair") ? "'text_pair'" : "'input' of an 'instruction' and its 'output'");
  }
  const bool is_of_chat =
      is_among(name, {"history", "chat_history", "conversation_history", "system_prompt", "system_message"});
  const bool is_of_prompt = is_declared(name, use, {&ColumnForm::optional, &ColumnForm::extras}) ||
                            is_among(name, {"instruction", "choices", "options", "functions", "enable_thinking"});
  const bool has_request = matched.form == Form::prompt_and_completion || matched.form == Form::instruction;
  const bool is_of_request = (has_request && is_among(name, {"question", "document", "schema"})) ||
                             (is_among(name, {"prompt", "question"}) && is_chat_without_question(matched));
  if (is_of_chat || is_of_request || (is_of_prompt && use.generates)) {
    return "is part of the prompt, and the model would not see it. Put it into the messages or the text";
  }
  if (use.generates && matched.form != Form::text &&
      is_among(name, {"image", "images", "video", "videos", "audio", "audios"})) {
    return "is part of the question, and this model reads only text. Remove such records";
  }
  return std::nullopt;
}

Objection about_pair(const std::string& name) {
  if (!is_among(name, {"prompt",         "question", "query",        "instruction",   "input",        "context",
                       "contexts",       "passage",  "passages",     "document",      "documents",    "choices",
                       "options",        "messages", "conversation", "conversations", "chat_history", "system_prompt",
                       "system_message", "image",    "images"}))
    return std::nullopt;
  return "is part of the prompt, and the model would not see it. Join it to the prompt, or name it as that in "
         "dataset.columns";
}

Objection about_anchor(const std::string& name, const Datum& datum) {
  if (name.find("negative") != std::string::npos || name == "neg" || name.starts_with("positive"))
    return "holds further texts, which are not read. Give each a record of its own, or name one in dataset.columns";
  const bool is_score = is_among(name, {"score", "scores", "similarity"}) && !is_all_true(datum);
  if (is_score || (is_among(name, {"label", "labels"}) && says_no(datum)))
    return "says how alike the texts are, and every pair would be learned as a match. Keep the matches alone";
  return std::nullopt;
}

Objection objection_to(const Datum::Member& column, const MatchedRecord& matched, const ColumnUse& use) {
  if (is_read_by_reward(column, use.rewards)) return std::nullopt;
  const std::string name = plain_name(column.name);
  const bool has_answer = use.reading == Reading::examples && use.rewards.empty();
  Objection objection = has_answer ? about_loss(name, column.datum, matched) : std::nullopt;
  if (!objection && has_answer && use.generates) objection = about_verdict(name, column.datum, matched, use);
  if (!objection && matched.declared->has("anchor") && has_answer) objection = about_anchor(name, column.datum);
  // Text beside ids is what they were made from, and the rest is about forms that have a text or a question.
  const bool has_text = matched.form != Form::token_ids && matched.form != Form::image && matched.form != Form::other;
  const bool is_pair = matched.declared->has("chosen");
  if (objection || (!has_text && !is_pair)) return objection;
  objection = is_pair ? about_pair(name) : about_context(name, matched, use);
  if (!objection && !is_pair && has_answer && use.generates) objection = about_answer(name, column.name, matched, use);
  return objection && is_repeated_in(matched, column.datum) ? std::nullopt : objection;
}

std::string refusal_of(const Datum::Member& column, std::string_view objection) {
  return fmt::format("the column '{:.40}' {}; or to pass it over, add {:.40} to dataset.ignore_columns", column.name,
                     objection, yaml_string(column.name));
}

DataSplit split_given_by(const Datum::Member& column) {
  const auto* text = column.datum.as<std::string>();
  const bool names_split =
      text != nullptr && is_among(plain_name(column.name), {"split", "set", "partition", "data_split"});
  return names_split ? split_named_by(*text) : DataSplit::none;
}

}  // namespace

bool is_read_by_reward(const Datum::Member& column, std::span<const RewardSpec> rewards) {
  return std::ranges::any_of(rewards, [&](const RewardSpec& reward) {
    return !reward.command.empty() || reward.match == column.name || reward.number == column.name;
  });
}

void refuse_unread_columns(const DataRecord& record, const MatchedRecord& matched, const ColumnUse& use,
                           Findings& findings) {
  if (matched.ignored.has_all()) return;
  for (const Datum::Member& column : record.columns) {
    const bool is_read = std::ranges::any_of(matched.columns, [&](const auto& read) { return read.second == &column; });
    if (is_read || is_void(column.datum) || matched.ignored.has(column.name)) continue;
    if (const Objection objection = objection_to(column, matched, use))
      fail_at(record.place, refusal_of(column, *objection));
    const DataSplit split = split_given_by(column);
    findings.has_training_record = findings.has_training_record || split == DataSplit::train;
    if (is_held_out(split) && findings.about_held_out_record.empty()) {
      findings.about_held_out_record = fmt::format(
          "{}: {}", describe(record.place),
          refusal_of(column,
                     "holds this record out, and marks others for training. Give each split a file of its own"));
    }
  }
}

}  // namespace redco
