#include "core/device/image_convolution.h"

#include <algorithm>

#include "core/base/units.h"

namespace redco {

std::array<int64_t, 3> ConvolutionProblem::element_counts() const {
  return {rows * down.inputs * across.inputs * groups * in, groups * out * down.taps * across.taps * in,
          rows * down.outputs * across.outputs * groups * out};
}

ConvolutionWork work_items(const Convolution& op, const KernelCall& call) {
  const std::vector<TensorView> all = op.in_order(call.inputs, call.outputs[0]);
  const auto size = [&](int tensor, int dim) { return all[tensor].extents[dim].size; };
  const auto along = [&](int dim, const Taps& taps) {
    return ConvolutionProblem::Along{size(0, dim), size(1, dim + 1), size(2, dim),
                                     taps.stride,  taps.dilation,    taps.padding};
  };
  const ConvolutionProblem problem{op.makes,   all[0].dtype, size(0, 0),        size(0, 3),
                                   size(0, 4), size(2, 4),   along(1, op.down), along(2, op.across)};
  const int64_t terms =
      op.makes == Convolution::Makes::weight
          ? size(2, 0) * size(2, 1) * size(2, 2)
          : size(1, 2) * size(1, 3) * (op.makes == Convolution::Makes::input ? problem.out : problem.in);
  const auto words = [&](int tensor) { return WordArray{all[tensor].data, all[tensor].dtype}; };
  return {call.outputs[0].element_count(), terms, problem, words(0), words(1), words(2)};
}

int64_t convolution_workspace_bytes(const Target& target, const ConvolutionProblem& problem) {
  const auto [inputs, weights, outputs] = problem.element_counts();
  constexpr int64_t kFloatBytes = sizeof(float);
  if (target.backend == Backend::cuda)
    return kMiB + std::min(256 * kMiB, round_up(kFloatBytes * (inputs + 8 * weights + outputs), kBufferAlignment));
  // oneDNN works in fp32, on weights whose channels it pads to whole vectors. Each thread may sum its own gradient of
  // them, or lay out one image's windows.
  constexpr int64_t kLanes = 16;
  const bool is_depthwise = problem.in == 1 && problem.out == 1;
  const int64_t taps = problem.down.taps * problem.across.taps;
  const int64_t padded =
      taps * (is_depthwise ? round_up(problem.groups, kLanes)
                           : problem.groups * round_up(problem.in, kLanes) * round_up(problem.out, kLanes));
  const int64_t windows =
      std::min(4 * kMiB, (inputs + taps * problem.in * problem.down.outputs * problem.across.outputs * problem.rows) /
                             problem.rows);
  const int64_t widened = problem.dtype == DType::f32 ? 0 : inputs + outputs;
  return 64 * kKiB + kFloatBytes * (padded + target.threads * (padded + windows) + widened);
}

}  // namespace redco
