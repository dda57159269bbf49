#include "core/base/random.h"

#include <cmath>
#include <numbers>

namespace redco {

void fill_normal(uint64_t row_key, int64_t first_column, int64_t count, float* target) {
  // Box-Muller gives two draws at once: an even column and the next.
  for (int64_t column = first_column & ~int64_t{1}; column < first_column + count; column += 2) {
    const uint64_t bits = fold(row_key, column);
    const float radius = std::sqrt(-2 * std::log((static_cast<float>(bits >> 40) + 1) * 0x1p-24F));
    const float angle = static_cast<float>(bits & 0xffffffU) * 0x1p-24F * 2 * std::numbers::pi_v<float>;
    const int64_t index = column - first_column;
    if (index >= 0) target[index] = radius * std::cos(angle);
    if (index + 1 < count) target[index + 1] = radius * std::sin(angle);
  }
}

}  // namespace redco
