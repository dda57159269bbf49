// Text to token ids and back, as the `tokenizers` library does it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"
#include "core/data/tokenizer/string_map.h"

namespace redco {

// Where a tokenizer comes from. With neither `bytes` nor a folder there is none, which is an error only when text
// has to be tokenized.
struct TokenizerSource {
  bool bytes = false;                         // ids 0 to 255 are the bytes, and 256 is the end token
  Path folder;                                // holds tokenizer.json
  std::optional<int32_t> fallback_end_token;  // config.json's, for a folder whose tokenizer files name none
};

// The end token, as far as it is known without loading the tokenizer.
std::optional<int32_t> presumed_end_token(const TokenizerSource& source);

// Changes whenever the tokenizer's ids could. It reads the files, and parses none.
uint64_t fingerprint(const TokenizerSource& source);

// The special tokens that a tokenizer puts around a text, such as Llama's begin token.
struct SpecialFrame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

// Encoding fills a cache of words, so each thread needs its own copy. Copies share the vocabulary.
class Tokenizer {
 public:
  explicit Tokenizer(const TokenizerSource& source);

  // One more than the largest id.
  int32_t vocab_size() const { return vocab_size_; }
  std::optional<int32_t> end_token() const { return end_token_; }
  const SpecialFrame& frame() const { return frame_; }

  // Appends the ids of `text`, which is valid UTF-8, without the frame.
  void encode(std::string_view text, std::vector<int32_t>& ids);

  // Keeps special tokens, and leaves out ids that have no token.
  std::string decode(std::span<const int32_t> ids) const;

  // A place near the end of `text` where it can be cut, whatever follows, without changing its tokens.
  std::optional<size_t> find_seam(std::string_view text);

 private:
  struct Pipeline;

  void encode_word(std::string_view word, std::vector<int32_t>& ids);

  std::shared_ptr<const Pipeline> pipeline_;  // null for `bytes`
  int32_t vocab_size_ = 0;
  std::optional<int32_t> end_token_;
  SpecialFrame frame_;
  StringMap<std::vector<int32_t>> words_;
};

}  // namespace redco
