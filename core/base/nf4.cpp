#include "core/base/nf4.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace redco {
namespace {

constexpr float kLeastDivisor = 1e-38F;

template <size_t kCount>
uint8_t nearest_level(const std::array<float, kCount>& levels, float x) {
  size_t code = 0;
  for (size_t step = kCount / 2; step > 0; step /= 2)
    code += (levels[code + step - 1] + levels[code + step]) / 2 < x ? step : 0;
  return static_cast<uint8_t>(code);
}

// bitsandbytes on a CPU looks the level up in a table of 65,536 evenly spaced values.
float nearest_tabled(float x) {
  constexpr float kLast = 65535;
  return std::floor((x + 1) / 2 * kLast + 0.5F) / kLast * 2 - 1;
}

}  // namespace

// Each decade from 1e-7 on has twice as many evenly spaced levels as the one below.
const std::array<float, 256>& nf4_scale_levels() {
  static const std::array<float, 256> kLevels = [] {
    constexpr int kZero = 127;
    std::array<float, 256> levels{};
    for (int decade = 0, count = 1; count <= 64; ++decade, count *= 2) {
      for (int index = 0; index < count; ++index) {
        const double level = std::pow(10.0, decade - 6) * (0.1 + 0.9 * (index + 0.5) / count);
        levels[kZero + count + index] = static_cast<float>(level);
        levels[kZero - count - index] = static_cast<float>(-level);
      }
    }
    levels.back() = 1;
    return levels;
  }();
  return kLevels;
}

uint8_t nf4_code(float value, float scale) {
  return nearest_level(kNf4Levels, value * (1 / (std::abs(scale) < kLeastDivisor ? kLeastDivisor : scale)));
}

Nf4Scales quantize_scales(const std::vector<float>& magnitudes) {
  const double sum = std::accumulate(magnitudes.begin(), magnitudes.end(), 0.0);
  Nf4Scales scales{.offset = static_cast<float>(sum / static_cast<double>(magnitudes.size()))};
  for (size_t first = 0; first < magnitudes.size(); first += kNf4Group) {
    const auto group = std::span(magnitudes).subspan(first, std::min<size_t>(kNf4Group, magnitudes.size() - first));
    const auto [least, most] = std::ranges::minmax(group);
    const float scale = scales.of_groups.emplace_back(std::max(most - scales.offset, scales.offset - least));
    for (const float magnitude : group) {
      const float share = (magnitude - scales.offset) * (1 / std::max(scale, kLeastDivisor));
      const uint8_t code = scales.codes.emplace_back(nearest_level(nf4_scale_levels(), nearest_tabled(share)));
      scales.of_blocks.push_back(nf4_scale_levels()[code] * scale + scales.offset);
    }
  }
  return scales;
}

}  // namespace redco
