// Finds added tokens, such as <|endoftext|>, in text before the model cuts it.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace redco {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;  // matches only where no word character touches it
  bool strip_left = false;   // swallows the white space on that side
  bool strip_right = false;
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // Appends the id of each leftmost, longest match to `ids`, and hands the text between them to `encode_rest`.
  void encode(std::string_view text, std::vector<int32_t>& ids,
              const std::function<void(std::string_view)>& encode_rest) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace redco
