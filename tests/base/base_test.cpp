#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/random.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "tests/support/errors.h"
#include "tests/support/scratch.h"

namespace redco {
namespace {

using testing::HasSubstr;

uint16_t narrowed(DType dtype, float value) {
  uint16_t bits = 0;
  convert_from_floats(dtype, &value, &bits, 1);
  return bits;
}

TEST(DType, EveryHalfSurvivesARoundTrip) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (uint32_t pattern = 0; pattern <= 0xffff; ++pattern) {
      const auto bits = static_cast<uint16_t>(pattern);
      float value = 0;
      convert_to_floats(dtype, &bits, &value, 1);
      if (std::isnan(value)) continue;
      ASSERT_EQ(narrowed(dtype, value), bits);
    }
  }
}

TEST(DType, RoundsTiesToEven) {
  EXPECT_EQ(narrowed(DType::f16, 1 + 0x1p-11F), 0x3c00);
  EXPECT_EQ(narrowed(DType::f16, 1 + 0x3p-11F), 0x3c02);
  EXPECT_EQ(narrowed(DType::f16, 0x1p-24F), 0x0001);
  EXPECT_EQ(narrowed(DType::f16, 65519), 0x7bff);
  EXPECT_EQ(narrowed(DType::f16, 65520), 0x7c00);
  EXPECT_EQ(narrowed(DType::bf16, 1 + 0x1p-8F), 0x3f80);
  EXPECT_EQ(narrowed(DType::bf16, 1 + 0x3p-8F), 0x3f82);
  EXPECT_TRUE(std::isnan(to_float(to_bfloat16(std::bit_cast<float>(0x7f800001U)))));
}

TEST(Random, NormalDrawsAreStandardAndIndependentOfTheShard) {
  std::vector<float> row(100000);
  fill_normal(7, 0, std::ssize(row), row.data());
  double sum = 0;
  double squares = 0;
  for (const float value : row) {
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / row.size(), 0, 0.01);
  EXPECT_NEAR(squares / row.size(), 1, 0.02);

  std::vector<float> shard(4);
  fill_normal(7, 3, 4, shard.data());
  EXPECT_THAT(shard, testing::ElementsAreArray(&row[3], 4));
}

TEST(Random, NeighbouringRowsDropIndependently) {
  const uint32_t threshold = drop_threshold(0.1F);
  int dropped = 0;
  int both = 0;
  for (uint32_t column = 0; column < 200000; ++column) {
    const bool first = random_bits(fold(1, 0), column) < threshold;
    dropped += first ? 1 : 0;
    both += first && random_bits(fold(1, 1), column) < threshold ? 1 : 0;
  }
  EXPECT_NEAR(dropped, 20000, 500);
  EXPECT_NEAR(both, 2000, 180);
}

TEST(Units, ReadWell) {
  EXPECT_EQ(format_bytes(900 * kMiB), "900 MiB");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.50 GiB");
  EXPECT_EQ(format_count(81912576), "81,912,576");
  EXPECT_EQ(format_count(-100), "-100");
  EXPECT_EQ(format_duration(245), "4m 05s");
}

TEST(Text, SuggestsOnlyNearWords) {
  const std::vector<std::string> keys{"learning_rate", "seed", "model"};
  EXPECT_EQ(nearest_word("learning_rte", keys), "learning_rate");
  EXPECT_EQ(nearest_word("Modle", keys), "model");
  EXPECT_EQ(nearest_word("banana", keys), std::nullopt);
}

TEST(File, ErrorsNameThePathAndTheCause) {
  const ScratchFolder folder;
  EXPECT_THAT(error_of([&] { read_file(folder.path() / "absent"); }), HasSubstr("absent: cannot read it: No such"));
  write_file(folder.path() / "short", "abc");
  char bytes[8];
  EXPECT_THAT(error_of([&] { File(folder.path() / "short", File::Mode::read).read_at(0, bytes, 8); }),
              HasSubstr("cut off at byte 3"));
}

}  // namespace
}  // namespace redco
