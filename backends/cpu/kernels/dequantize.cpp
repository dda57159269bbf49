// Dequantize, a run of bytes at a time.
#include "backends/cpu/kernels/kernels.h"
#include "core/device/nf4_steps.h"

namespace redco::cpu {
namespace {

template <typename T>
void widen_run(const Nf4Geometry& g, const Nf4Run& run, T (*convert)(float)) {
  for (int half = 0; half < 2; ++half) {
    const int count = half == 0 ? run.low_count : run.high_count;
    if (count == 0) return;
    const int64_t element = run.element + half * g.high_element;
    const bool is_uniform = lies_in_one_block(g, element, count);
    const float common = nf4_scale(g, element);
    T* const target = reinterpret_cast<T*>(g.target) + run.target + half * g.high_target;
    for (int i = 0; i < count; ++i) {
      const float scale = is_uniform ? common : nf4_scale(g, element + i * g.element_strides[g.rank - 1]);
      target[i] = convert(g.levels[(g.codes[run.code + i] >> (4 * half)) & 15] * scale);
    }
  }
}

}  // namespace

void run(const Dequantize& op, const KernelCall& call, int threads) {
  const Nf4Geometry g = nf4_geometry(op, call);
  const bool is_narrow = call.outputs[0].dtype == DType::bf16;
  parallel_rows(threads, g.count, 2 * kNf4Run, [&](int64_t item) {
    is_narrow ? widen_run(g, nf4_run(g, item), to_bfloat16) : widen_run<float>(g, nf4_run(g, item), to_float);
  });
}

}  // namespace redco::cpu
