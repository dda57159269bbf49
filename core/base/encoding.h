// Text as people save it (byte-order marks, UTF-16, Windows-1252, CRLF), turned into UTF-8 with "\n" line ends.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/base/file.h"

namespace redco {

constexpr char32_t kInvalidCharacter = 0xffffffff;

struct Utf8Character {
  char32_t code;  // or kInvalidCharacter
  size_t bytes;   // at least 1; for an invalid character, the bytes that one U+FFFD stands for
};

// `text` is not empty.
Utf8Character first_character(std::string_view text);

constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

void append_utf8(char32_t code, std::string& text);

// Puts U+FFFD in place of whatever is not UTF-8.
std::string repair_utf8(std::string_view bytes);

// Whether a file that opens with these bytes is text in some encoding.
bool looks_like_text(std::string_view opening);

enum class Encoding { ascii, utf8, windows1252, utf16le, utf16be, utf32le, utf32be };

// Decodes one file, block by block. Bytes that are not text are bad input, reported with their line.
class TextDecoder {
 public:
  explicit TextDecoder(Path path) : path_(std::move(path)) {}

  // Appends whole characters to `text`. The encoding is judged from a block, so blocks should be kilobytes long.
  void decode(std::string_view block, bool is_last, std::string& text);

  // `ascii` until a byte tells UTF-8 from Windows-1252.
  Encoding encoding() const { return encoding_; }

 private:
  void read_opening(std::string_view& bytes);
  void choose_byte_encoding(std::string_view bytes);
  void confirm_windows1252(std::string_view bytes) const;
  void append(char32_t code, std::string& text);

  Path path_;
  Encoding encoding_ = Encoding::ascii;
  std::string held_back_;  // the bytes of a character that the last block cut
  int64_t line_ = 1;
  int64_t deciding_line_ = 0;  // the first that was not ASCII
  bool opened_ = false;
  bool after_return_ = false;
};

// A whole file, decoded.
std::string read_text_file(const Path& path);

}  // namespace redco
