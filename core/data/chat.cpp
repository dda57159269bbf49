#include "core/data/chat.h"

#include <algorithm>

#include "core/data/json.h"
#include "core/data/unicode.h"

namespace redco {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

size_t common_bytes(std::string_view first, std::string_view second) {
  size_t bytes = std::ranges::mismatch(first, second).in1 - first.begin();
  while (bytes > 0 && bytes < first.size() && continues_character(first[bytes])) --bytes;
  return bytes;
}

}  // namespace

struct ChatFormat::Chat {
  Chat(std::span<const ChatMessage> given, const Datum& given_tools) : tools(given_tools) {
    for (const ChatMessage& message : given) messages.emplace_back(message.datum);
  }

  jinja::Value::Items messages;
  jinja::Value tools;
};

ChatFormat::ChatFormat(std::string text, const ChatTemplateSource& source, const Tokenizer& tokenizer)
    : text_(std::move(text)), origin_(source.origin), template_(text_, origin_), tokenizer_(&tokenizer) {
  variables_ = {{"tools", jinja::None{}}, {"documents", jinja::None{}}};
  for (const auto& [name, token] : tokenizer.named_tokens()) variables_.emplace_back(name, token);
  const Datum given = parse_json(source.variables_json, "chat_template_kwargs");
  for (const auto& [name, datum] : std::get<Datum::Map>(given.value))
    variables_.emplace_back(name, jinja::Value(datum));
  probe();
}

jinja::Rendering ChatFormat::render_start(const Chat& chat, size_t messages, bool prompts_answer) const {
  jinja::Variables variables = variables_;
  variables.emplace_back("messages", jinja::Value::Items(chat.messages.begin(), chat.messages.begin() + messages));
  variables.emplace_back("add_generation_prompt", prompts_answer);
  if (chat.tools.list() != nullptr) variables.emplace_back("tools", chat.tools);
  return template_.render(variables);
}

// The simplest chat shows how an answer is opened and closed.
void ChatFormat::probe() {
  const std::string answer = "An answer";
  const Chat chat(std::vector{make_message("user", "A question"), make_message("assistant", answer)}, {});
  try {
    const std::string prompt = render_start(chat, 1, true).text;
    answer_header_ = prompt.substr(common_bytes(prompt, render_start(chat, 1, false).text));
    const std::string whole = render_start(chat, 2, false).text;
    const std::vector<TokenMatch> after =
        tokenizer_->find_added_tokens(whole.substr(std::min(whole.rfind(answer), whole.size())));
    if (!after.empty()) end_of_turn_token_ = after[0].id;
  } catch (const Error&) {
    // This template wants more of a chat. If it cannot write the real ones either, they will say so.
    end_of_turn_token_ = tokenizer_->end_token();
  }
}

// By definition a turn is what its message adds to the prompt for it. That shows in the whole chat only if later
// messages leave the text before them as it was.
std::optional<ChatFormat::Span> ChatFormat::find_by_prefixes(const Chat& chat, size_t turn,
                                                             std::string_view whole) const {
  try {
    const std::string prompt = render_start(chat, turn, true).text;
    if (!whole.starts_with(prompt)) return std::nullopt;
    if (turn + 1 == chat.messages.size()) return Span{prompt.size(), whole.size()};
    const std::string answered = render_start(chat, turn + 1, false).text;
    if (whole.starts_with(answered) && answered.size() >= prompt.size()) return Span{prompt.size(), answered.size()};
  } catch (const Error&) {
    // A template may refuse a part of a chat that it accepts whole.
  }
  return std::nullopt;
}

// Some templates rewrite the past: Qwen3's drops earlier reasoning, and Mistral's moves the system prompt. Then a
// turn is what the template's loop wrote for that message, less the header.
std::optional<ChatFormat::Span> ChatFormat::find_by_rounds(const Chat& chat, size_t turn,
                                                           const jinja::Rendering& whole) const {
  std::string_view written;
  for (const jinja::Round& round : whole.rounds) {
    if (round.item != chat.messages[turn].dict() || round.end - round.begin <= written.size()) continue;
    written = std::string_view(whole.text).substr(round.begin, round.end - round.begin);
  }
  if (written.empty()) return std::nullopt;
  const size_t begin = written.data() - whole.text.data();
  const size_t header = written.find(answer_header_);
  const bool holds_header = header != kNowhere && header + answer_header_.size() < written.size();
  return Span{begin + (holds_header ? header + answer_header_.size() : common_bytes(written, answer_header_)),
              begin + written.size()};
}

// Through the end-of-turn token. What follows that is never generated.
size_t ChatFormat::trained_bytes(std::string_view turn) const {
  const std::vector<TokenMatch> tokens = tokenizer_->find_added_tokens(turn);
  for (size_t index = tokens.size(); index-- > 0;) {
    if (tokens[index].id == end_of_turn_token_) return tokens[index].end;
  }
  // A call to a tool may end with a token of its own.
  const bool ends_with_token = !tokens.empty() && strip_white_space(turn.substr(tokens.back().end)).empty();
  return ends_with_token ? tokens.back().end : turn.size();
}

void ChatFormat::note_omissions(std::span<const ChatMessage> messages, bool has_tools, std::string_view whole,
                                Findings& findings) const {
  const auto note = [&](std::string_view what) {
    findings.note(fmt::format("the chat template leaves out {}; set 'chat_template' to one that does not", what));
  };
  const auto mentions = [&](std::string_view name) { return text_.find(name) != kNowhere; };
  if (has_tools && !mentions("tools")) note("the data's 'tools'");
  for (const ChatMessage& message : messages) {
    const auto has = [&](std::string_view name) { return find_member(message.datum, name) != nullptr; };
    if (has("tool_calls") && !mentions("tool_calls")) note("the data's 'tool_calls'");
    if (has("thinking") && !mentions("reasoning") && !mentions("thinking")) note("the data's reasoning");
    const Datum* content = find_member(message.datum, "content");
    if (message.role != "system" || content == nullptr) continue;
    if (whole.find(strip_white_space(*content->as<std::string>())) == kNowhere) note("or changes a system message");
  }
}

std::string ChatFormat::render_prompt(std::span<const ChatMessage> messages, const Datum& tools,
                                      Findings& findings) const {
  std::string prompt = render_start(Chat(messages, tools), messages.size(), true).text;
  note_omissions(messages, !tools.is_null(), prompt, findings);
  return prompt;
}

RenderedChat ChatFormat::render(std::span<const ChatMessage> messages, const Datum& tools, Findings& findings) const {
  const Chat chat(messages, tools);
  jinja::Rendering whole = render_start(chat, messages.size(), false);
  note_omissions(messages, !tools.is_null(), whole.text, findings);
  std::vector<size_t> marks;
  for (size_t turn = 0; turn < messages.size(); ++turn) {
    if (!messages[turn].is_trained) continue;
    std::optional<Span> span = find_by_prefixes(chat, turn, whole.text);
    if (!span) span = find_by_rounds(chat, turn, whole);
    if (!span || (!marks.empty() && span->begin < marks.back())) {
      fail_input(
          "{}: cannot tell which text this template writes for message {}; set dataset.train_on to 'all' or "
          "'last_assistant', or use another template",
          origin_, turn + 1);
    }
    marks.push_back(span->begin);
    marks.push_back(span->begin +
                    trained_bytes(std::string_view(whole.text).substr(span->begin, span->end - span->begin)));
  }
  return {std::move(whole.text), std::move(marks)};
}

}  // namespace redco
