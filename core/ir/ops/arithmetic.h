// Sums, reductions, and elementwise arithmetic on statistics.
#pragma once

#include <cmath>

#include "core/base/portable.h"
#include "core/ir/op_rules.h"

namespace redco {

// (T a, T b, ...) -> T. Each term has the output's shape, or only its last dimensions, as a bias does.
// A kernel gets two terms, of which the first has the output's shape.
struct Add {
  static constexpr std::string_view kName = "add";

  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
};

// (T x) -> T x * factor.
struct Scale {
  static constexpr std::string_view kName = "scale";
  float factor = 1;
  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const;
};

// (f32 a [, f32 b]) -> f32, all of one shape. It is for a few numbers a token, so its kernels need not be tuned.
struct Map {
  static constexpr std::string_view kName = "map";
  enum class Kind : uint8_t { subtract, multiply, divide, negate, log, sqrt, clip_factor };
  Kind kind = Kind::negate;
  float constant = 0;

  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const;
};

REDCO_PORTABLE float apply_map(Map::Kind kind, float constant, float a, float b) {
  switch (kind) {
    case Map::Kind::subtract: return a - b;
    case Map::Kind::multiply: return a * b;
    case Map::Kind::divide: return a / b;
    case Map::Kind::negate: return -a;
    case Map::Kind::log: return logf(a);
    case Map::Kind::sqrt: return sqrtf(a);
    case Map::Kind::clip_factor:
      if (!(a < INFINITY)) return NAN;
      return constant > 0 ? fminf(1.0F, constant / (a + 1e-6F)) : 1.0F;
  }
  return NAN;
}

// (T x) -> f32, over the run of adjacent dimensions that the output lacks. A max has no gradient.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Reduction reduction = Reduction::sum;

  OpRules rules(const Signature& signature) const;
  Gradients gradient(const Backward& node) const;
  std::string attributes() const;
};

Value add(const std::vector<Value>& terms);
Value operator+(Value a, Value b);
Value scale(Value x, float factor);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator-(Value a);
Value log(Value a);
Value sqrt(Value a);

// What gradients of norm `norm` are multiplied by to be at most `limit` (0 is none). NaN if the norm is not finite.
Value clip_factor(Value norm, float limit);

Value sum_to(Value x, const Shape& shape);
Value max_to(Value x, const Shape& shape);

}  // namespace redco
