// The activation functions on vectors.
#if defined(REDCO_CPU_NONLINEARITY_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REDCO_CPU_NONLINEARITY_H
#undef REDCO_CPU_NONLINEARITY_H
#else
#define REDCO_CPU_NONLINEARITY_H
#endif

#include "backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {

// A function's value and slope. The compiler drops whichever is not used.
struct Point {
  Vector value, slope;
};

// It exponentiates only negative numbers, so nothing overflows, and 1 - value is never formed.
HWY_INLINE Point sigmoid(Vector x) {
  const Vector small = exp(Neg(Abs(x)));
  const Vector upper = splat(1) / (splat(1) + small);
  const Vector lower = small * upper;
  return {IfThenElse(x < zeros(), lower, upper), lower * upper};
}

template <Nonlinearity kFunction>
HWY_INLINE Point evaluate(Vector x) {
  if constexpr (kFunction == Nonlinearity::gelu) {
    // The normal distribution's tail by Abramowitz and Stegun's formula 26.2.17, which errs by less than 2^-23.
    const Vector density = splat(0.39894228F) * exp(splat(-0.5F) * x * x);
    const Vector t = splat(1) / MulAdd(Abs(x), splat(0.2316419F), splat(1));
    Vector series = MulAdd(t, splat(1.330274429F), splat(-1.821255978F));
    series = MulAdd(series, t, splat(1.781477937F));
    series = MulAdd(series, t, splat(-0.356563782F));
    series = MulAdd(series, t, splat(0.319381530F));
    const Vector tail = density * series * t;
    const Vector below = IfThenElse(x < zeros(), tail, splat(1) - tail);
    return {x * below, MulAdd(x, density, below)};
  } else if constexpr (kFunction == Nonlinearity::gelu_tanh) {
    // (1 + tanh u) / 2 is the sigmoid of 2u.
    constexpr float kLinear = 2 * 0.7978845608F;
    constexpr float kCubic = kLinear * 0.044715F;
    const Point gate = sigmoid(x * MulAdd(x * x, splat(kCubic), splat(kLinear)));
    return {x * gate.value, MulAdd(x * gate.slope, MulAdd(x * x, splat(3 * kCubic), splat(kLinear)), gate.value)};
  } else if constexpr (kFunction == Nonlinearity::silu) {
    const Point gate = sigmoid(x);
    return {x * gate.value, MulAdd(x, gate.slope, gate.value)};
  } else if constexpr (kFunction == Nonlinearity::relu) {
    return {IfThenZeroElse(x < zeros(), x), IfThenElseZero(x > zeros(), splat(1))};
  } else {
    const Point gate = sigmoid(x + x);
    // Near zero the subtraction cancels, and a series does better.
    const Vector series = x * MulAdd(x * x, MulAdd(x * x, splat(2.0F / 15), splat(-1.0F / 3)), splat(1));
    return {IfThenElse(Abs(x) < splat(0.125F), series, gate.value + gate.value - splat(1)), splat(4) * gate.slope};
  }
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
