// The reference for Pointwise. Each step is worked out in double precision, and then rounded to its type.
#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"
#include "core/base/error.h"

namespace redco::reference {
namespace {

double work_out(const ScalarStep& step, double a, double b, double c) {
  using Code = ScalarStep::Code;
  switch (step.code) {
    case Code::constant:
      return step.on_integers ? static_cast<int32_t>(step.bits) : double{std::bit_cast<float>(step.bits)};
    case Code::add: return a + b;
    case Code::subtract: return a - b;
    case Code::multiply: return step.on_integers ? static_cast<int32_t>(std::llround(a) * std::llround(b)) : a * b;
    case Code::divide: return !step.on_integers ? a / b : b == 0 ? 0 : std::floor(a / b);
    case Code::minimum: return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Code::maximum: return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Code::less: return a < b ? 1 : 0;
    case Code::less_equal: return a <= b ? 1 : 0;
    case Code::equal: return a == b ? 1 : 0;
    case Code::where: return a != 0 ? b : c;
    case Code::negate: return -a;
    case Code::sqrt: return std::sqrt(a);
    case Code::floor: return std::floor(a);
    case Code::round_to_bf16: return to_float(to_bfloat16(static_cast<float>(a)));
    case Code::exp: return std::exp(a);
    case Code::log: return std::log(a);
    case Code::log1p: return std::log1p(a);
    case Code::tanh: return std::tanh(a);
    case Code::sigmoid: return 1 / (1 + std::exp(-a));
    case Code::erf: return std::erf(a);
    case Code::sin: return std::sin(a);
    case Code::cos: return std::cos(a);
    case Code::to_integer: return std::isnan(a) ? 0 : std::trunc(std::clamp<double>(a, INT32_MIN, INT32_MAX));
    case Code::to_float: return a;
    case Code::load: break;
  }
  fail_internal("a load is no arithmetic");
}

Numbers coordinates_along(const TensorView& view, Symbol dim) {
  Numbers coordinates(view.element_count());
  int64_t inner = view.element_count();
  for (const Extent& extent : view.extents) {
    inner /= extent.size;
    for (int64_t i = 0; extent.name == dim && i < std::ssize(coordinates); ++i) {
      const int64_t coordinate = extent.origin + i / inner % extent.size;
      coordinates[i] = static_cast<double>(coordinate);
    }
  }
  return coordinates;
}

}  // namespace

void run(const Pointwise& op, const KernelCall& call) {
  const TensorView& output = call.outputs[0];
  std::vector<Numbers> sources;
  for (const TensorView& input : call.inputs) sources.push_back(read(input, output.shape()));
  for (const Symbol dim : op.coordinates) sources.push_back(coordinates_along(output, dim));

  Numbers y(output.element_count());
  Numbers results(op.steps.size());
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t at = 0; at < op.steps.size(); ++at) {
      const ScalarStep& step = op.steps[at];
      const auto& [a, b, c] = step.operands;
      const double exact =
          step.code == ScalarStep::Code::load ? sources[a][i] : work_out(step, results[a], results[b], results[c]);
      results[at] = gives_integer(step) ? static_cast<int32_t>(std::llround(exact)) : double{static_cast<float>(exact)};
    }
    y[i] = results.back();
  }
  write(output, y);
}

}  // namespace redco::reference
