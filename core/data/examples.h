// Turns records and plain text into token ids that the model's vocabulary holds.
#pragma once

#include <mutex>

#include "core/data/chat.h"
#include "core/data/columns.h"

namespace redco {

struct Example {
  std::vector<int32_t> input_ids;
  std::optional<std::vector<int32_t>> labels;  // none: every token is its own label
  Overlong overlong_default = Overlong::truncate;
  Place place;

  Row row() const { return {input_ids, labels ? *labels : input_ids}; }
};

// A stretch of a plain text file. The ids of a file's passages are those of its whole text, then the end token.
struct Passage {
  std::string text;
  Place place;
  size_t overlap_tokens = 0;  // these first ones belong to the passage before
  bool opens_file = false;
  bool closes_file = false;
};

// Loads the tokenizer when a thread first needs it, since rows of ids need none.
class TokenizerLoader {
 public:
  explicit TokenizerLoader(TokenizerSource source) : source_(std::move(source)) {}

  Tokenizer copy();

 private:
  TokenizerSource source_;
  std::mutex mutex_;
  std::optional<Tokenizer> loaded_;
};

// One for each thread. The options and the loader outlive it.
class ExampleEncoder {
 public:
  ExampleEncoder(const DatasetOptions& options, TokenizerLoader& loader) : options_(options), loader_(loader) {}
  ExampleEncoder(const ExampleEncoder&) = delete;
  ExampleEncoder& operator=(const ExampleEncoder&) = delete;

  Example encode(const MatchedRecord& record, Findings& findings);
  std::vector<int32_t> encode(const Passage& passage, Findings& findings);

 private:
  Example encode_prompt_and_completion(const MatchedRecord& record, Findings& findings);
  Example encode_instruction(const MatchedRecord& record, Findings& findings);
  Example encode_joined(const std::string& prompt, const std::string& completion, const Place& place,
                        Findings& findings);
  Example encode_chat(std::vector<Message> messages, const MatchedRecord& record, Findings& findings);

  Tokenizer& tokenizer();
  const ChatFormat& chat_format(bool has_tools, const Place& place);
  int32_t end_token(Findings& findings);
  void open_text(std::vector<int32_t>& ids);
  void close_text(std::vector<int32_t>& ids, Findings& findings);
  void check_tokenized(std::span<const int32_t> ids, Place place, bool spans_lines);

  const DatasetOptions& options_;
  TokenizerLoader& loader_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatFormat> chat_format_;
  std::optional<ChatFormat> tools_format_;
};

}  // namespace redco
