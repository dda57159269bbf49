// A Convolution as plain sizes, and the slow kernel that both back ends fall back on where their library refuses it.
#pragma once

#include <array>

#include "core/device/portable_kernels.h"
#include "core/device/target.h"
#include "core/ir/ops/fused/convolution.h"

namespace redco {

// All that a library's plan depends on.
struct ConvolutionProblem {
  struct Along {
    int64_t inputs, taps, outputs, stride, dilation, padding;
    auto operator<=>(const Along&) const = default;
  };

  Convolution::Makes makes;
  DType dtype;
  int64_t rows, groups, in, out;
  Along down, across;

  // Of the input, the weight and the output.
  std::array<int64_t, 3> element_counts() const;
  auto operator<=>(const ConvolutionProblem&) const = default;
};

// An item is an element of the result.
struct ConvolutionWork {
  int64_t count, item_size;
  ConvolutionProblem problem;
  WordArray input, weight, output;
};
ConvolutionWork work_items(const Convolution& op, const KernelCall& call);

int64_t convolution_workspace_bytes(const Target& target, const ConvolutionProblem& problem);

// An element's index along each dimension that the result has, and the first of those that are summed.
struct ConvolutionPlace {
  int64_t row, group, in, out, y, x, tap_down, tap_across;
};

// The output position whose tap reads this input position, or -1.
REDCO_PORTABLE int64_t reading_position(const ConvolutionProblem::Along& along, int64_t input, int64_t tap) {
  const int64_t reach = input + along.padding - tap * along.dilation;
  return reach >= 0 && reach % along.stride == 0 && reach / along.stride < along.outputs ? reach / along.stride : -1;
}

// The product of the two operands' elements at a place, whose y and x are the output's. It is 0 on the padding.
REDCO_PORTABLE float convolution_term(const ConvolutionWork& work, const ConvolutionPlace& at) {
  const ConvolutionProblem& p = work.problem;
  const int64_t y = at.y * p.down.stride + at.tap_down * p.down.dilation - p.down.padding;
  const int64_t x = at.x * p.across.stride + at.tap_across * p.across.dilation - p.across.padding;
  if (at.y < 0 || at.x < 0 || y < 0 || y >= p.down.inputs || x < 0 || x >= p.across.inputs) return 0;
  const int64_t input = (((at.row * p.down.inputs + y) * p.across.inputs + x) * p.groups + at.group) * p.in + at.in;
  const int64_t weight =
      (((at.group * p.out + at.out) * p.down.taps + at.tap_down) * p.across.taps + at.tap_across) * p.in + at.in;
  const int64_t output =
      (((at.row * p.down.outputs + at.y) * p.across.outputs + at.x) * p.groups + at.group) * p.out + at.out;
  return (p.makes == Convolution::Makes::input ? 1 : as_real(load_word(work.input, input))) *
         (p.makes == Convolution::Makes::weight ? 1 : as_real(load_word(work.weight, weight))) *
         (p.makes == Convolution::Makes::output ? 1 : as_real(load_word(work.output, output)));
}

// Takes the innermost index off a row-major one.
REDCO_PORTABLE int64_t take_index(int64_t& index, int64_t size) {
  const int64_t inner = index % size;
  index /= size;
  return inner;
}

REDCO_PORTABLE void run_item(const ConvolutionWork& work, int64_t item) {
  const ConvolutionProblem& p = work.problem;
  const bool makes_input = p.makes == Convolution::Makes::input;
  const bool makes_weight = p.makes == Convolution::Makes::weight;
  ConvolutionPlace at{};
  int64_t rest = item;
  at.in = at.out = take_index(rest, p.makes == Convolution::Makes::output ? p.out : p.in);
  if (!makes_weight) at.group = take_index(rest, p.groups);
  const int64_t x = take_index(rest, makes_weight ? p.across.taps : (makes_input ? p.across.inputs : p.across.outputs));
  const int64_t y = take_index(rest, makes_weight ? p.down.taps : (makes_input ? p.down.inputs : p.down.outputs));
  if (makes_weight) {
    at = {0, rest / p.out, at.in, rest % p.out, 0, 0, y, x};
  } else {
    at.row = rest;
  }
  double sum = 0;
  for (int64_t term = 0; term < work.item_size; ++term) {
    int64_t left = term;
    if (makes_weight) {
      at.x = take_index(left, p.across.outputs);
      at.y = take_index(left, p.down.outputs);
      at.row = left;
    } else {
      const int64_t channel = take_index(left, makes_input ? p.out : p.in);
      at.tap_across = take_index(left, p.across.taps);
      at.tap_down = left;
      at.in = makes_input ? at.in : channel;
      at.out = makes_input ? channel : at.out;
      at.y = makes_input ? reading_position(p.down, y, at.tap_down) : y;
      at.x = makes_input ? reading_position(p.across, x, at.tap_across) : x;
    }
    sum += convolution_term(work, at);
  }
  store_word(makes_weight ? work.weight : (makes_input ? work.input : work.output), item,
             as_word(static_cast<float>(sum)));
}

}  // namespace redco
