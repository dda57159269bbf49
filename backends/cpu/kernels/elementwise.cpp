// The tuned kernels that work on each element, or pair of elements, alone.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/nonlinearity.h"

HWY_BEFORE_NAMESPACE();
namespace redco::cpu::HWY_NAMESPACE {
namespace {

template <Nonlinearity kFunction>
void activate_range(const KernelCall& call, Bounds range) {
  const Elements x = elements(call.inputs[0]);
  const Elements factor = elements(call.inputs, 1);
  const Elements y = elements(call.outputs[0]);
  for_vectors(range, [&](Lanes at) REDCO_INLINED {
    const Vector value = evaluate<kFunction>(load(x, at)).value;
    store(factor ? value * load(factor, at) : value, y, at);
  });
}

template <Nonlinearity kFunction>
void differentiate_range(const KernelCall& call, Bounds range) {
  const Elements dy = elements(call.inputs[0]);
  const Elements x = elements(call.inputs[1]);
  const Elements factor = elements(call.inputs, 2);
  const Elements dx = elements(call.outputs[0]);
  const Elements dfactor = elements(call.outputs, 1);
  for_vectors(range, [&](Lanes at) REDCO_INLINED {
    const Vector gradient = load(dy, at);
    const Point point = evaluate<kFunction>(load(x, at));
    store((factor ? gradient * load(factor, at) : gradient) * point.slope, dx, at);
    if (dfactor) store(gradient * point.value, dfactor, at);
  });
}

struct ActivationKernels {
  void (*forward)(const KernelCall&, Bounds);
  void (*backward)(const KernelCall&, Bounds);
};

ActivationKernels kernels_of(Nonlinearity function) {
  using enum Nonlinearity;
  switch (function) {
    case gelu: return {activate_range<gelu>, differentiate_range<gelu>};
    case gelu_tanh: return {activate_range<gelu_tanh>, differentiate_range<gelu_tanh>};
    case silu: return {activate_range<silu>, differentiate_range<silu>};
    case relu: return {activate_range<relu>, differentiate_range<relu>};
    case tanh: break;
  }
  return {activate_range<tanh>, differentiate_range<tanh>};
}

// `angles` holds the cosines, then the sines, which are multiplied by `sign`.
void rotate_halves(Elements x, Elements y, float* angles, int64_t pairs, float sign) {
  for_vectors(pairs, [&](Lanes at) REDCO_INLINED {
    const Vector cos = load(elements(angles), at);
    const Vector sin = load(elements(angles + pairs), at) * splat(sign);
    const Vector a = load(x, at);
    const Vector b = load(x + pairs, at);
    store(NegMulAdd(b, sin, a * cos), y, at);
    store(MulAdd(a, sin, b * cos), y + pairs, at);
  });
}

void rotate_neighbours(Elements x, Elements y, const float* angles, int64_t pairs, float sign) {
  for_vectors(2 * pairs, [&](Lanes at) REDCO_INLINED {
    const Ints pair = Min(hn::ShiftRight<1>(hn::Iota(kInts, at.first)), hn::Set(kInts, pairs - 1));
    const Vector sin = GatherIndex(kFloats, angles + pairs, pair) * OddEven(splat(sign), splat(-sign));
    const Vector features = load(x, at);
    store(MulAdd(Reverse2(kFloats, features), sin, features * GatherIndex(kFloats, angles, pair)), y, at);
  });
}

}  // namespace

void run_add(const Add& /*op*/, const KernelCall& call, int threads) {
  const int64_t width = call.inputs[1].element_count();
  parallel_runs(threads, call.inputs[0].element_count() / width, width, [&](int64_t row, Bounds range) {
    const Elements a = elements(call.inputs[0]) + row * width;
    const Elements b = elements(call.inputs[1]);
    const Elements sum = elements(call.outputs[0]) + row * width;
    for_vectors(range, [&](Lanes at) REDCO_INLINED { store(load(a, at) + load(b, at), sum, at); });
  });
}

void run_activation(const Activation& op, const KernelCall& call, int threads) {
  parallel_runs(threads, 1, call.inputs[0].element_count(),
                [&](int64_t /*row*/, Bounds range) { kernels_of(op.function).forward(call, range); });
}

void run_activation_grad(const ActivationGrad& op, const KernelCall& call, int threads) {
  parallel_runs(threads, 1, call.inputs[0].element_count(),
                [&](int64_t /*row*/, Bounds range) { kernels_of(op.function).backward(call, range); });
}

void run_dropout(const Dropout& op, const KernelCall& call, int threads) {
  const Matrix input = as_matrix(call.inputs[0]);
  const Matrix output = as_matrix(call.outputs[0]);
  const Elements residual = elements(call.inputs, 2);
  const RowKeys keys = row_keys(call.inputs[0], call.inputs[1], op.site);
  parallel_runs(threads, input.rows, input.columns, [&](int64_t row, Bounds range) {
    const uint64_t key = row_key(keys, row);
    const uint32_t threshold = drop_threshold(op.probability);
    const Vector factor = splat(1 / (1 - op.probability));
    const Words columns = hn::Iota(kWords, call.inputs[0].extents.back().origin);
    const Elements x = row_of(input, row);
    const Elements y = row_of(output, row);
    for_vectors(range, [&](Lanes at) REDCO_INLINED {
      const Words bits =
          random_bits(hn::Set(kWords, key), hn::Set(kWords, key >> 32), columns + hn::Set(kWords, at.first));
      const Vector kept = unless_dropped(bits, threshold, load(x, at) * factor);
      store(residual ? kept + load(residual + row * input.pitch, at) : kept, y, at);
    });
  });
}

void run_rotary(const Rotary& op, const KernelCall& call, int threads) {
  const int64_t tokens = call.inputs[1].element_count();
  const int64_t width = call.inputs[0].element_count() / tokens;
  const int64_t head_dim = call.inputs[0].extents.back().size;
  const int64_t pairs = call.inputs[2].extents.back().size;
  const float sign = op.inverse ? -1 : 1;
  parallel_rows(threads, tokens, width, [&](int64_t token) {
    float* angles = call.inputs[2].as<float>() + 2 * pairs * call.inputs[1].as<int32_t>()[token];
    for (int64_t head = token * width; head < (token + 1) * width; head += head_dim) {
      const Elements x = elements(call.inputs[0]) + head;
      const Elements y = elements(call.outputs[0]) + head;
      if (op.interleaved) {
        rotate_neighbours(x, y, angles, pairs, sign);
      } else {
        rotate_halves(x, y, angles, pairs, sign);
      }
      if (2 * pairs < head_dim && x.data != y.data) copy(x, y, {2 * pairs, head_dim});
    }
  });
}

}  // namespace redco::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace redco::cpu {
REDCO_EXPORT_KERNEL(Add, run_add)
REDCO_EXPORT_KERNEL(Activation, run_activation)
REDCO_EXPORT_KERNEL(ActivationGrad, run_activation_grad)
REDCO_EXPORT_KERNEL(Dropout, run_dropout)
REDCO_EXPORT_KERNEL(Rotary, run_rotary)
}  // namespace redco::cpu
#endif
