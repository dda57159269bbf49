#include "core/tasks/preferences.h"

#include <algorithm>

#include "core/data/examples/record_parts.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/sources.h"
#include "core/models/mixture.h"
#include "core/tasks/causal_lm.h"
#include "core/tasks/request_forms.h"

namespace redco {
namespace preferences {
namespace {

bool are_same(const Datum& a, const Datum& b) {
  const auto is_same_as_b = [&]<typename Kind>(const Kind& value) {
    const Kind* other = b.as<Kind>();
    if constexpr (std::is_same_v<Kind, Datum::List>) {
      return other != nullptr && std::ranges::equal(value, *other, are_same);
    } else if constexpr (std::is_same_v<Kind, Datum::Map>) {
      return other != nullptr && value.size() == other->size() &&
             std::ranges::all_of(value, [&](const Datum::Member& member) {
               return find_member(b, member.name) != nullptr && are_same(member.datum, *find_member(b, member.name));
             });
    } else {
      return other != nullptr && value == *other;
    }
  };
  return std::visit(is_same_as_b, a.value);
}

// An answer may be one message, and a cell of a spreadsheet holds a chat as JSON.
Datum::Member with_chat_parsed(const Datum::Member& column, const FilePlace& place) {
  if (column.datum.as<Datum::Map>() != nullptr) return {column.name, {Datum::List{column.datum}}};
  const auto* cell = column.datum.as<std::string>();
  if (cell == nullptr || !cell->starts_with("[{") || cell->find("\"role\"") == std::string::npos) return column;
  return {column.name, {list_in(column, place, "a list of messages")}};
}

using Answers = std::array<Datum::Member, 2>;

// Removes the messages that both chats open with, and returns them. Each keeps at least one.
Datum::List take_shared_messages(Answers& answers) {
  auto* first = std::get_if<Datum::List>(&answers[0].datum.value);
  auto* second = std::get_if<Datum::List>(&answers[1].datum.value);
  if (first == nullptr || second == nullptr || first->empty() || second->empty()) return {};
  const auto [first_end, second_end] =
      std::mismatch(first->begin(), first->end() - 1, second->begin(), second->end() - 1, are_same);
  Datum::List shared(first->begin(), first_end);
  first->erase(first->begin(), first_end);
  second->erase(second->begin(), second_end);
  return shared;
}

// As in TRL, the prompt is what the texts open with, less a last space.
std::array<Example, 2> encode_whole_texts(const Answers& answers, const FilePlace& place, ExampleEncoder& encoder) {
  const std::array texts{text_in(answers[0], place), text_in(answers[1], place)};
  size_t shared = std::ranges::mismatch(texts[0], texts[1]).in1 - texts[0].begin();
  while (shared > 0 && shared < texts[0].size() && (texts[0][shared] & 0xc0) == 0x80) --shared;  // within a character
  if (shared > 0 && texts[0][shared - 1] == ' ') --shared;
  const auto encode = [&](const std::string& text) {
    return encoder.skips_answer(text, {}) ? Example{}
                                          : encode_joined(text.substr(0, shared), text.substr(shared), place, encoder);
  };
  return {encode(texts[0]), encode(texts[1])};
}

std::array<Example, 2> encode_texts(const MatchedRecord& record, ExampleEncoder& encoder) {
  Answers answers{with_chat_parsed(record.at("chosen"), record.place),
                  with_chat_parsed(record.at("rejected"), record.place)};
  const Datum::Member* given = record.find("prompt");
  Datum::Member prompt = given != nullptr ? *given : Datum::Member{"prompt"};
  // Beside whole chats, a prompt that is text only repeats one of their messages.
  if (prompt.datum.as<Datum::List>() == nullptr) {
    Answers rests = answers;
    Datum::List shared = take_shared_messages(rests);
    if (!shared.empty()) {
      prompt = {answers[0].name, {std::move(shared)}};
      answers = std::move(rests);
    }
  }
  if (prompt.datum.is_null() && answers[0].datum.as<Datum::List>() != nullptr)
    fail_at(record.place,
            "the two chats do not open with the same message, and the record has no 'prompt'; give it one");
  for (const char* name : {"system", "tools", "history"}) {
    if (const Datum::Member* part = record.find(name);
        prompt.datum.is_null() && part != nullptr && !is_void(part->datum))
      fail_at(
          record.place,
          fmt::format("'{}' needs a prompt, and the record has none; name its column in dataset.columns", part->name));
  }
  if (prompt.datum.is_null()) return encode_whole_texts(answers, record.place, encoder);

  const auto encode = [&](const Datum::Member& answer) {
    MatchedRecord single = record;
    single.form = Form::prompt_and_completion;
    single.columns["prompt"] = &prompt;
    single.columns["completion"] = &answer;
    std::vector<Example> examples = task_of(TaskKind::causal_lm).data.encode(single, encoder);
    if (examples.size() > 1)
      fail_at(record.place, fmt::format("'{}' has several turns, which this chat template cannot write as one text; "
                                        "move all but the last to the prompt",
                                        answer.name));
    return examples.empty() ? Example{} : std::move(examples[0]);
  };
  return {encode(answers[0]), encode(answers[1])};
}

}  // namespace
}  // namespace preferences

Columns preference_columns(Evidence evidence) {
  const auto form = [&](std::vector<Column> prompt) {
    return with_chat_columns(
        {Form::other, std::move(prompt), {"chosen", "rejected"}, {"system", "tools"}, {}, evidence});
  };
  Columns all{
      .forms = {form({"prompt"})}, .wanted = "'chosen' and 'rejected'", .usual = "'prompt', 'chosen' and 'rejected'"};
  for (const char* name : {"question", "query", "instruction", "input", "conversations", "conversation"})
    all.forms.push_back(form({spelling_of("prompt", name)}));
  all.forms.push_back(form({}));
  return all;
}

Example encode_pair(const MatchedRecord& record, ExampleEncoder& encoder) {
  auto [chosen, rejected] = preferences::encode_texts(record, encoder);
  const auto is_empty = [](const Example& text) {
    return text.input.size() == 0 ||
           (text.labels && std::ranges::count(text.labels->ids, kIgnoredLabel) == text.labels->size());
  };
  if (is_empty(chosen) || is_empty(rejected)) return {.place = record.place};
  chosen.later_texts.push_back(std::move(rejected));
  return std::move(chosen);
}

Value lead_over_rejected(Value x) {
  const Dim examples = x.shape()[1];
  const Value partners = pointwise(*x.graph, iota(*x.graph, examples) / 2 * 2 + 1, {DType::i32, {examples}});
  return x - gather(rename(x, examples.name, "partner"), "partner", partners);
}

// The examples' weights add up to 1, and are 0 for padding.
Value mean_of_pairs(Graph& graph, BatchShape shape, const Expr& x, Side side) {
  const Shape examples = examples_of(shape);
  const Expr place = iota(graph, examples[1]);
  const Expr is_on_side = equal(place - place / 2 * 2, side == Side::chosen ? 0 : 1);
  const Value weights = input(graph, kExampleWeightsInput, {DType::f32, examples});
  return sum_to(pointwise(graph, where(is_on_side, x, 0) * weights * 2, {DType::f32, examples}), {});
}

}  // namespace redco
