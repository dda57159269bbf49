#include "core/train/conversation.h"

#include "core/base/text.h"
#include "core/train/prediction.h"

namespace redco {
namespace {

Datum message_of(const char* role, const std::string& content) {
  return {Datum::Map{{"role", {std::string(role)}}, {"content", {content}}}};
}

}  // namespace

Conversation::Conversation(const LoadedJob& job, Notify notify)
    : job_(job), notify_(std::move(notify)), options_(options_without_files(job)) {
  options_.columns.clear();
  options_.ignore_columns.clear();
}

// The oldest turns go, until the rest fits.
std::vector<int32_t> Conversation::encode_prompt(const std::string& line) {
  static const Path input = "standard input";
  const bool is_chat = job_.model.kind == ModelKind::decoder && !options_.chat_template.text.empty();
  const int64_t room = job_.shapes.prediction[0].shape.length;
  const ColumnMatcher matcher(options_, encoder_.task(), Reading::queries);
  Datum::List messages = is_chat ? messages_ : Datum::List();
  messages.push_back(message_of("user", line));
  for (bool has_forgotten = false;; has_forgotten = true) {
    const DataRecord record{{is_chat ? Datum::Member{"messages", {messages}} : Datum::Member{"text", {line}}},
                            {&input, lines_}};
    std::vector<int32_t> ids = encoder_.encode_query(matcher.match(record, encoder_.findings())).input.joined();
    if (std::ssize(ids) <= room) {
      if (has_forgotten)
        notify_(fmt::format("the talk has outgrown {}, so its start is forgotten", counted(room, "token")));
      messages_ = std::move(messages);
      return ids;
    }
    if (messages.size() == 1)
      fail_at(record.place, fmt::format("this line makes {}, and there is room for {}; shorten it, or raise max_length",
                                        counted(std::ssize(ids), "token"), room));
    messages.erase(messages.begin(), messages.begin() + 2);
  }
}

void Conversation::answer(const std::string& line, const RunForward& run,
                          const std::function<void(std::string_view)>& write) {
  constexpr std::string_view kUnfinishedCharacter = "\xEF\xBF\xBD";
  ++lines_;
  const std::vector<int32_t> prompt = encode_prompt(line);
  Collation collation = collation_of(job_, {});
  collation.rows_before = lines_ - 1;
  std::vector<int32_t>& ends = collation.decoding.end_tokens;
  if (const auto token = encoder_.tokenizer().end_token(); token && ends.empty()) ends.push_back(*token);
  if (const auto token = encoder_.findings().end_of_turn_token) ends.push_back(*token);

  std::string text;
  const auto write_more = [&](std::string so_far) {
    if (so_far.size() > text.size()) write(std::string_view(so_far).substr(text.size()));
    if (so_far.size() > text.size()) text = std::move(so_far);
  };
  collation.on_tokens = [&](std::span<const int32_t> tokens) {
    const std::string so_far = encoder_.tokenizer().decode_plainly(tokens);
    if (!so_far.ends_with(kUnfinishedCharacter)) write_more(so_far);
  };
  predict_rows(
      task_of(job_.task()), job_.shapes.prediction, 1, [&](int64_t /*index*/) { return Row{prompt}; }, collation, run,
      [&](int64_t /*index*/, const Prediction& prediction) {
        const std::span tokens(prediction.tokens);
        write_more(encoder_.tokenizer().decode_plainly(
            tokens.first(tokens.size() - (std::ranges::count(ends, tokens.back()) > 0 ? 1 : 0))));
      });
  messages_.push_back(message_of("assistant", text));
}

}  // namespace redco
