#include "core/data/image/picture.h"

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

constexpr int64_t kMostPixels = 178'956'970;  // Pillow's limit
constexpr int kWeightBits = 22;

int read_orientation(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kEntryBytes = 12;
  const bool is_big_endian = exif.starts_with("MM");
  const auto number_at = [&](uint64_t offset, uint64_t bytes) {
    uint64_t number = 0;
    for (uint64_t byte = 0; byte < bytes && offset + bytes <= exif.size(); ++byte) {
      number = number << 8 | static_cast<uint8_t>(exif[offset + (is_big_endian ? byte : bytes - 1 - byte)]);
    }
    return number;
  };
  const uint64_t directory = number_at(4, 4);
  for (uint64_t index = 0; index < number_at(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (number_at(entry, 2) == kOrientationTag) return static_cast<int>(number_at(entry + 8, 2));
  }
  return 1;
}

double filter(Resampling resampling, double distance) {
  const double x = std::abs(distance);
  if (resampling == Resampling::bilinear) return std::max(0.0, 1 - x);
  constexpr double kSlope = -0.5;
  if (x < 1) return ((kSlope + 2) * x - (kSlope + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kSlope : 0;
}

// The neighbouring pixels that make one, and their shares in fixed point.
struct Blend {
  int64_t first;
  std::vector<int32_t> weights;
};

// When shrinking, the filter widens to cover every pixel.
Blend blend_for(int64_t target, int64_t from, int64_t to, Resampling resampling) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double widening = std::max(scale, 1.0);
  const double reach = (resampling == Resampling::bilinear ? 1 : 2) * widening;
  const double centre = (static_cast<double>(target) + 0.5) * scale;
  Blend blend{std::max<int64_t>(0, std::lround(centre - reach))};
  const int64_t end = std::min<int64_t>(from, std::lround(centre + reach));
  std::vector<double> shares;
  double sum = 0;
  for (int64_t source = blend.first; source < end; ++source) {
    sum += shares.emplace_back(filter(resampling, (static_cast<double>(source) - centre + 0.5) * (1 / widening)));
  }
  for (const double share : shares) {
    blend.weights.push_back(static_cast<int32_t>(std::lround(share / sum * (1 << kWeightBits))));
  }
  return blend;
}

void mix(const Blend& blend, const uint8_t* source, int64_t stride, uint8_t* target) {
  constexpr int32_t kHalf = 1 << (kWeightBits - 1);
  std::array<int32_t, Picture::kChannels> sums{kHalf, kHalf, kHalf};
  for (size_t tap = 0; tap < blend.weights.size(); ++tap) {
    for (size_t channel = 0; channel < sums.size(); ++channel) {
      sums[channel] += blend.weights[tap] * source[tap * stride + channel];
    }
  }
  for (const int32_t sum : sums) *target++ = static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

Picture with_width(const Picture& picture, int64_t width, Resampling resampling, const Path& file) {
  Picture result(picture.height, width, file);
  std::vector<Blend> blends;
  for (int64_t column = 0; column < width; ++column) {
    blends.push_back(blend_for(column, picture.width, width, resampling));
  }
  for (int64_t row = 0; row < picture.height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      mix(blends[column], picture.pixel(row, blends[column].first), Picture::kChannels, result.pixel(row, column));
    }
  }
  return result;
}

Picture with_height(const Picture& picture, int64_t height, Resampling resampling, const Path& file) {
  Picture result(height, picture.width, file);
  for (int64_t row = 0; row < height; ++row) {
    const Blend blend = blend_for(row, picture.height, height, resampling);
    for (int64_t column = 0; column < picture.width; ++column) {
      mix(blend, picture.pixel(blend.first, column), picture.width * Picture::kChannels, result.pixel(row, column));
    }
  }
  return result;
}

}  // namespace

Picture::Picture(int64_t height, int64_t width, const Path& file) : height(height), width(width) {
  if (height > kMostPixels / std::max<int64_t>(width, 1)) {
    fail_input("{}: this image takes {} by {} pixels, and the most is {} in all; make it smaller", file.string(),
               format_count(width), format_count(height), format_count(kMostPixels));
  }
  bytes.resize(height * width * kChannels);
}

Picture upright(Picture picture, std::string_view exif, const Path& file) {
  const int orientation = read_orientation(exif);
  if (orientation < 2 || orientation > 8) return picture;
  const bool transposes = orientation >= 5;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture turned(transposes ? picture.width : picture.height, transposes ? picture.height : picture.width, file);
  for (int64_t row = 0; row < picture.height; ++row) {
    for (int64_t column = 0; column < picture.width; ++column) {
      const int64_t y = mirrors_rows ? picture.height - 1 - row : row;
      const int64_t x = mirrors_columns ? picture.width - 1 - column : column;
      std::copy_n(picture.pixel(row, column), Picture::kChannels, transposes ? turned.pixel(x, y) : turned.pixel(y, x));
    }
  }
  return turned;
}

// There is rounding between the two passes, so their order is Pillow's.
Picture resized(const Picture& picture, int64_t height, int64_t width, Resampling resampling, const Path& file) {
  if (picture.height - height > std::max<int64_t>(0, 2 * (picture.width - width))) {
    return with_width(with_height(picture, height, resampling, file), width, resampling, file);
  }
  return with_height(with_width(picture, width, resampling, file), height, resampling, file);
}

}  // namespace redco
