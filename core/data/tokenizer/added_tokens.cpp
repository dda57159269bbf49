#include "core/data/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>

#include "core/base/encoding.h"
#include "core/data/tokenizer/pattern.h"

namespace redco {
namespace {

// Each of these two is empty at that end of the text.
std::string_view character_at(std::string_view text, size_t offset) {
  return text.substr(offset, offset == text.size() ? 0 : first_character(text.substr(offset)).bytes);
}

std::string_view character_before(std::string_view text, size_t offset) {
  size_t begin = offset;
  while (begin > 0 && continues_character(text[--begin])) continue;
  return text.substr(begin, offset - begin);
}

bool is_space(std::string_view character) {
  static const Pattern space(R"(\p{White_Space})");
  return space.find(character).has_value();
}

// The \w of Rust's regex crate, which is not quite Oniguruma's.
bool is_word(std::string_view character) {
  static const Pattern word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.find(character).has_value();
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

// Walks the sorted list as if it were a trie: the tokens that share a prefix are neighbours, the shortest first.
const AddedToken* AddedTokens::longest_prefix_of(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_at_depth = [depth](const AddedToken& token) { return static_cast<uint8_t>(token.content[depth]); };
    const auto byte = static_cast<uint8_t>(text[depth]);
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_at_depth),
                  std::ranges::upper_bound(candidates, byte, {}, byte_at_depth)};
    for (; !candidates.empty() && candidates[0].content.size() == depth + 1; candidates = candidates.subspan(1)) {
      longest = candidates.data();
    }
  }
  return longest;
}

void AddedTokens::encode(std::string_view text, std::vector<int32_t>& ids,
                         const std::function<void(std::string_view)>& encode_rest) const {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<uint8_t>(text[from])] ? longest_prefix_of(text.substr(from)) : nullptr;
    if (token == nullptr) {
      ++from;
      continue;
    }
    size_t begin = from;
    size_t end = from += token->content.size();
    if (token->single_word && (is_word(character_before(text, begin)) || is_word(character_at(text, end)))) continue;
    while (token->strip_left && begin > done && is_space(character_before(text, begin))) {
      begin -= character_before(text, begin).size();
    }
    while (token->strip_right && is_space(character_at(text, end))) end += character_at(text, end).size();
    if (begin > done) encode_rest(text.substr(done, begin - done));
    ids.push_back(token->id);
    done = end;
  }
  if (done < text.size()) encode_rest(text.substr(done));
}

}  // namespace redco
