#include "core/base/encoding.h"

#include <gmock/gmock.h>

#include "tests/support/errors.h"

namespace redco {
namespace {

using testing::HasSubstr;
using namespace std::string_literals;

// The first block is long enough to judge the encoding from; the others cut through every character.
std::string decode(std::string_view bytes, size_t first_block_bytes = std::string_view::npos) {
  TextDecoder decoder("a.txt");
  std::string text;
  for (size_t size = first_block_bytes; !bytes.empty(); size = 1) {
    const std::string_view block = bytes.substr(0, size);
    bytes.remove_prefix(block.size());
    decoder.decode(block, bytes.empty(), text);
  }
  return text;
}

template <typename Text>
std::string serialized(const Text& units, bool big_endian) {
  std::string bytes;
  for (const char32_t unit : units) {
    const int width = sizeof units[0];
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(unit >> 8 * (big_endian ? width - 1 - i : i));
  }
  return bytes;
}

TEST(Encoding, EveryUnicodeFormGivesTheSameText) {
  std::vector<std::string> files{"one two\r\né€😀\rend\n", "\xef\xbb\xbfone two\né€😀\nend\r\n"};
  for (const bool big_endian : {false, true}) {
    files.push_back(serialized(u"\ufeffone two\r\né€😀\r\nend\r\n"s, big_endian));
    files.push_back(serialized(u"one two\né€😀\nend\n"s, big_endian));
    files.push_back(serialized(U"\ufeffone two\né€😀\nend\n"s, big_endian));
  }
  for (const std::string& file : files) {
    EXPECT_EQ(decode(file), "one two\né€😀\nend\n");
    EXPECT_EQ(decode(file, 7), "one two\né€😀\nend\n");
  }
}

TEST(Encoding, ReadsWindows1252) {
  EXPECT_EQ(decode("caf\xe9 \x93ok\x94 \x80"), "café “ok” €");
  EXPECT_EQ(decode("plain at first, caf\xe9 later", 8), "plain at first, café later");
}

TEST(Encoding, NamesTheLineThatIsNotText) {
  EXPECT_THAT(error_of([] { decode("é é\r\n\xff"); }), HasSubstr("a.txt:2: byte 0xff"));
  EXPECT_THAT(error_of([] { decode("é\ncut \xe2\x82"); }), HasSubstr("a.txt:2:"));
  EXPECT_THAT(error_of([] { decode("\xff\xfe\n\0\x3d\xd8z\0"s); }), HasSubstr("a.txt:2:"));
  EXPECT_THAT(error_of([] { decode("a\n\xcf\xf0\xe8\xe2\xe5\xf2 \xec\xe8\xf0"); }),
              HasSubstr("a.txt:2: this text is not"));
  EXPECT_THAT(error_of([] { decode("\x7fhead\x02\x01\0\0\0\0"s); }), HasSubstr("binary"));
}

TEST(Encoding, AStrayByteDoesNotGarbleLaterUtf8) {
  TextDecoder decoder("a.txt");
  std::string text;
  decoder.decode("one\nstray \xe9 byte\n", false, text);
  EXPECT_THAT(error_of([&] { decoder.decode("déjà vu", true, text); }), HasSubstr("a.txt:2: this line is not UTF-8"));
}

TEST(Encoding, RepairsAsTheUnicodeStandardRecommends) {
  EXPECT_EQ(repair_utf8("\xe2\x82!\xc0\x80\xed\xa0\x80é"), "\ufffd!\ufffd\ufffd\ufffd\ufffd\ufffdé");
}

}  // namespace
}  // namespace redco
