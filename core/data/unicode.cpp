#include "core/data/unicode.h"

#include <utf8proc.h>

#include <algorithm>

namespace redco {

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

std::string lower_characters(std::string_view text) {
  std::string lower;
  lower.reserve(text.size());
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    if (code < 0x80) {
      lower += static_cast<char>(code >= 'A' && code <= 'Z' ? code + ('a' - 'A') : code);
    } else if (code == U'İ') {
      lower += "i\u0307";
    } else if (code == kInvalidCharacter) {
      lower += bytes;
    } else {
      append_utf8(utf8proc_tolower(static_cast<int32_t>(code)), lower);
    }
  });
  return lower;
}

std::string upper_characters(std::string_view text) {
  std::string upper;
  for_each_character(text, [&](char32_t code, std::string_view bytes) {
    if (code == U'ß') {
      upper += "SS";
    } else if (code == kInvalidCharacter) {
      upper += bytes;
    } else {
      append_utf8(utf8proc_toupper(static_cast<int32_t>(code)), upper);
    }
  });
  return upper;
}

}  // namespace redco
