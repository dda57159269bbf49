// Convolution, as the gradient of one sum over its three tensors.
#include <array>

#include "backends/cpu/reference/kernels.h"
#include "backends/cpu/reference/numbers.h"

namespace redco::reference {

void run(const Convolution& op, const KernelCall& call) {
  const std::vector<TensorView> views = op.in_order(call.inputs, call.outputs[0]);
  const std::vector<Numbers> all =
      op.in_order(std::vector{read(call.inputs[0]), read(call.inputs[1])}, Numbers(call.outputs[0].element_count(), 1));
  const auto size = [&](int tensor, int dim) { return views[tensor].extents[dim].size; };
  Numbers made(call.outputs[0].element_count());
  for (int64_t output = 0; output < std::ssize(all[2]); ++output) {
    const int64_t channel = output % (size(2, 3) * size(2, 4));
    const int64_t place = output / (size(2, 3) * size(2, 4));
    const int64_t filter_size = size(1, 2) * size(1, 3) * size(1, 4);
    for (int64_t term = 0; term < filter_size; ++term) {
      const int64_t tap = term / size(1, 4);
      const int64_t y =
          place / size(2, 2) % size(2, 1) * op.down.stride + tap / size(1, 3) * op.down.dilation - op.down.padding;
      const int64_t x =
          place % size(2, 2) * op.across.stride + tap % size(1, 3) * op.across.dilation - op.across.padding;
      if (y < 0 || y >= size(0, 1) || x < 0 || x >= size(0, 2)) continue;
      const int64_t pixel = (place / (size(2, 1) * size(2, 2)) * size(0, 1) + y) * size(0, 2) + x;
      const std::array at{(pixel * size(0, 3) + channel / size(2, 4)) * size(0, 4) + term % size(1, 4),
                          channel * filter_size + term, output};
      made[at[static_cast<int>(op.makes)]] += all[0][at[0]] * all[1][at[1]] * all[2][at[2]];
    }
  }
  write(call.outputs[0], made);
}

}  // namespace redco::reference
