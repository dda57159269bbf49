#include "core/base/encoding.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/base/error.h"

namespace redco {
namespace {

using namespace std::string_view_literals;

constexpr size_t kLongestCharacterBytes = 4;
constexpr size_t kOpeningBytes = 8192;

struct Opening {
  std::string_view mark;
  Encoding encoding;
};

// UTF-32LE's mark begins with UTF-16LE's, so it comes first.
constexpr std::array<Opening, 5> kByteOrderMarks{{{"\xef\xbb\xbf"sv, Encoding::utf8},
                                                  {"\xff\xfe\0\0"sv, Encoding::utf32le},
                                                  {"\0\0\xfe\xff"sv, Encoding::utf32be},
                                                  {"\xff\xfe"sv, Encoding::utf16le},
                                                  {"\xfe\xff"sv, Encoding::utf16be}}};

// Bytes 0x80 to 0x9f, with 0 for the five that have no meaning. The others are as in Latin-1.
constexpr std::array<char16_t, 32> kWindows1252{0x20ac, 0,      0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021,
                                                0x02c6, 0x2030, 0x0160, 0x2039, 0x0152, 0,      0x017d, 0,
                                                0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014,
                                                0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0,      0x017e, 0x0178};

bool is_surrogate(char32_t code) { return code >= 0xd800 && code <= 0xdfff; }
bool is_plain_ascii(char32_t code) { return (code >= ' ' && code < 0x7f) || (code >= '\t' && code <= '\r'); }

char32_t first_unit(std::string_view bytes, size_t width, bool big_endian) {
  if (bytes.size() < width) return kInvalidCharacter;
  char32_t unit = 0;
  for (size_t i = 0; i < width; ++i) unit = unit << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
  return unit;
}

Utf8Character first_in_utf16(std::string_view bytes, bool big_endian) {
  const char32_t high = first_unit(bytes, 2, big_endian);
  if (!is_surrogate(high)) return {high, 2};
  const char32_t low = first_unit(bytes.substr(2), 2, big_endian);
  if (high >= 0xdc00 || !is_surrogate(low) || low < 0xdc00) return {kInvalidCharacter, 2};
  return {0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00), 4};
}

Utf8Character first_in_utf32(std::string_view bytes, bool big_endian) {
  const char32_t code = first_unit(bytes, 4, big_endian);
  return {code > 0x10ffff || is_surrogate(code) ? kInvalidCharacter : code, 4};
}

Utf8Character first_in_windows1252(std::string_view bytes) {
  const auto byte = static_cast<uint8_t>(bytes[0]);
  if (byte < 0x80 || byte >= 0xa0) return {byte, 1};
  const char32_t code = kWindows1252[byte - 0x80];
  return {code == 0 ? kInvalidCharacter : code, 1};
}

Utf8Character first_in(Encoding encoding, std::string_view bytes) {
  switch (encoding) {
    case Encoding::windows1252: return first_in_windows1252(bytes);
    case Encoding::utf16le:
    case Encoding::utf16be: return first_in_utf16(bytes, encoding == Encoding::utf16be);
    case Encoding::utf32le:
    case Encoding::utf32be: return first_in_utf32(bytes, encoding == Encoding::utf32be);
    default: return first_character(bytes);
  }
}

// UTF-16 with no mark shows by its spaces and Latin letters, and by having no control characters.
bool looks_like_utf16(std::string_view bytes, bool big_endian) {
  size_t plain = 0;
  for (size_t i = 0; i + 2 <= bytes.size(); i += 2) {
    const char32_t unit = first_unit(bytes.substr(i), 2, big_endian);
    if (is_plain_ascii(unit)) {
      ++plain;
    } else if (unit < ' ') {
      return false;
    }
  }
  return plain * 16 > bytes.size();
}

std::optional<Opening> recognize(std::string_view bytes) {
  bytes = bytes.substr(0, kOpeningBytes);
  for (const Opening& opening : kByteOrderMarks) {
    if (bytes.starts_with(opening.mark)) return opening;
  }
  if (bytes.find('\0') == std::string_view::npos) return Opening{"", Encoding::ascii};
  if (looks_like_utf16(bytes, false)) return Opening{"", Encoding::utf16le};
  if (looks_like_utf16(bytes, true)) return Opening{"", Encoding::utf16be};
  return std::nullopt;
}

struct Evidence {
  size_t valid = 0;  // characters beyond ASCII, when read as UTF-8
  size_t invalid = 0;
  size_t high_bytes = 0;
  size_t high_bytes_in_runs = 0;  // third or later in a row
};

Evidence weigh(std::string_view bytes) {
  Evidence evidence;
  size_t run = 0;
  for (const char byte : bytes) {
    run = static_cast<uint8_t>(byte) < 0x80 ? 0 : run + 1;
    evidence.high_bytes += run > 0 ? 1 : 0;
    evidence.high_bytes_in_runs += run > 2 ? 1 : 0;
  }
  while (!bytes.empty()) {
    const Utf8Character character = first_character(bytes);
    if (character.code >= 0x80) ++(character.code == kInvalidCharacter ? evidence.invalid : evidence.valid);
    bytes.remove_prefix(character.bytes);
  }
  return evidence;
}

}  // namespace

Utf8Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xc2 || lead > 0xf4) return {kInvalidCharacter, 1};
  const size_t bytes = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes above U+10FFFF.
  uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code = lead & (0x7fU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const uint8_t byte = i < text.size() ? text[i] : 0;
    if (byte < least || byte > most) return {kInvalidCharacter, i};
    code = code << 6 | (byte & 0x3fU);
    least = 0x80;
    most = 0xbf;
  }
  return {code, bytes};
}

void append_utf8(char32_t code, std::string& text) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> trailing | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Character character = first_character(bytes);
    append_utf8(character.code == kInvalidCharacter ? 0xfffd : character.code, text);
    bytes.remove_prefix(character.bytes);
  }
  return text;
}

bool looks_like_text(std::string_view opening) { return recognize(opening).has_value(); }

void TextDecoder::decode(std::string_view block, bool is_last, std::string& text) {
  const std::string joined = held_back_.append(block);
  std::string_view bytes = joined;
  if (!opened_) read_opening(bytes);
  if (encoding_ == Encoding::windows1252) confirm_windows1252(bytes);
  while (bytes.size() >= (is_last ? 1 : kLongestCharacterBytes)) {
    if (encoding_ == Encoding::ascii && static_cast<uint8_t>(bytes[0]) >= 0x80) choose_byte_encoding(bytes);
    const Utf8Character character = first_in(encoding_, bytes);
    if (character.code == kInvalidCharacter) {
      fail_input("{}:{}: byte 0x{:02x} does not fit the encoding of the text before it; save the file as UTF-8",
                 path_.string(), line_, static_cast<uint8_t>(bytes[0]));
    }
    append(character.code, text);
    bytes.remove_prefix(character.bytes);
  }
  held_back_ = bytes;
}

void TextDecoder::read_opening(std::string_view& bytes) {
  const std::optional<Opening> opening = recognize(bytes);
  if (!opening) fail_input("{}: this is a binary file, not text", path_.string());
  encoding_ = opening->encoding;
  bytes.remove_prefix(opening->mark.size());
  opened_ = true;
}

// Windows-1252 is almost never valid UTF-8 by chance, and has few accented letters in a row. Other code pages
// have many, and would be read as nonsense.
void TextDecoder::choose_byte_encoding(std::string_view bytes) {
  const Evidence evidence = weigh(bytes);
  encoding_ = evidence.valid >= evidence.invalid ? Encoding::utf8 : Encoding::windows1252;
  if (encoding_ == Encoding::windows1252 && evidence.high_bytes_in_runs * 4 > evidence.high_bytes) {
    fail_input("{}:{}: this text is not in UTF-8, UTF-16 or Windows-1252; save the file as UTF-8", path_.string(),
               line_);
  }
  deciding_line_ = line_;
}

// A stray byte near the start must not turn the rest of a UTF-8 file into nonsense.
void TextDecoder::confirm_windows1252(std::string_view bytes) const {
  if (const Evidence evidence = weigh(bytes); evidence.valid > evidence.invalid + 1) {
    fail_input("{}:{}: this line is not UTF-8, and later ones are; save the file as UTF-8", path_.string(),
               deciding_line_);
  }
}

void TextDecoder::append(char32_t code, std::string& text) {
  const bool ends_crlf = after_return_ && code == '\n';
  after_return_ = code == '\r';
  if (ends_crlf) return;
  if (after_return_) code = '\n';
  if (code == '\n') ++line_;
  append_utf8(code, text);
}

std::string read_text_file(const Path& path) {
  std::string text;
  TextDecoder(path).decode(read_file(path), true, text);
  return text;
}

}  // namespace redco
