// The steps of Experts and ExpertsGrad.
#pragma once

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/grouped_product.cuh"
#include "backends/cuda/kernels/portable.cuh"

namespace redco::cuda::kernels {

template <typename T>
__device__ T* row_in(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<T*>(matrix.data) + row * matrix.pitch;
}

// In these three, a warp takes a row or a token.
template <typename T>
__global__ void spread_tokens(const __grid_constant__ Routes routes, Matrix tokens, Matrix rows) {
  constexpr int N = kPack<T>;
  const int64_t row = warp_number();
  if (row >= routes.offsets[routes.experts]) return;
  const T* source = row_in<T>(tokens, routes.choice_of[row] / routes.k);
  for (int64_t column = lane_number() * N; column < rows.columns; column += kWarp * N) {
    const auto pack = load<N>(source + column, rows.columns - column);
    store_each<N>(row_in<T>(rows, row) + column, rows.columns - column, [&](int i) { return pack[i]; });
  }
}

template <typename T>
__global__ void collect_rows(const __grid_constant__ Routes routes, Matrix rows, Matrix tokens) {
  constexpr int N = kPack<T>;
  const int64_t token = warp_number();
  if (token >= tokens.rows) return;
  for (int64_t column = lane_number() * N; column < rows.columns; column += kWarp * N) {
    float sums[N] = {};
    for (int64_t choice = token * routes.k; choice < (token + 1) * routes.k; ++choice) {
      if (routes.row_of[choice] < 0) continue;
      const auto pack = load<N>(row_in<T>(rows, routes.row_of[choice]) + column, rows.columns - column);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += pack[i];
    }
    store(row_in<T>(tokens, token) + column, rows.columns - column, sums);
  }
}

struct Gated {
  float value, gate_slope, up_slope;
};

__device__ inline Gated gated(const Experts& op, float gate, float up) {
  if (op.limit > 0) {
    const Point point = evaluate<Nonlinearity::silu>(op.alpha * (gate > op.limit ? op.limit : gate));
    const float value = __fdividef(point.value, op.alpha);
    const float factor = (fabsf(up) > op.limit ? copysignf(op.limit, up) : up) + 1;
    return {value * factor, gate > op.limit ? 0 : point.slope * factor, fabsf(up) > op.limit ? 0 : value};
  }
  const Point point = op.function == Nonlinearity::silu        ? evaluate<Nonlinearity::silu>(gate)
                      : op.function == Nonlinearity::gelu_tanh ? evaluate<Nonlinearity::gelu_tanh>(gate)
                      : op.function == Nonlinearity::gelu      ? evaluate<Nonlinearity::gelu>(gate)
                      : op.function == Nonlinearity::relu      ? evaluate<Nonlinearity::relu>(gate)
                                                               : evaluate<Nonlinearity::tanh>(gate);
  return {point.value * up, point.slope * up, point.value};
}

// A lane takes N gates and their N ups, which lie in turns or in the two halves of the row.
template <typename T, bool kInTurns>
__global__ void gate_rows(const __grid_constant__ Gating g) {
  constexpr int N = kPack<T>;
  const int64_t row = warp_number();
  if (row >= g.routes.offsets[g.routes.experts]) return;
  const int32_t choice = g.routes.choice_of[row];
  const float weight = g.routes.weights[choice];
  const auto size = static_cast<int>(g.narrow.columns);
  T* const wide = row_in<T>(g.wide, row);
  T* const narrow = row_in<T>(g.narrow, row);
  const T* bias = g.op.biased ? reinterpret_cast<const T*>(g.bias) + expert_of_row(g.routes, row) * 2 * size : nullptr;
  float dweight = 0;
  for (int column = lane_number() * N; column < size; column += kWarp * N) {
    const int left = size - column;
    const auto start = [&](int half) { return kInTurns ? 2 * column + half * N : column + half * size; };
    const auto left_in = [&](int half) { return kInTurns ? 2 * left - half * N : left; };
    float both[2][N];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto products = load<N>(wide + start(half), left_in(half));
      const auto biases = load_optional<N>(bias, start(half), left_in(half));
#pragma unroll
      for (int i = 0; i < N; ++i) both[half][i] = products[i] + biases[i];
    }
    const auto gradients = load_optional<N>(g.backward ? narrow : nullptr, column, left);
    float values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float& gate = kInTurns ? both[2 * i / N][2 * i % N] : both[0][i];
      float& up = kInTurns ? both[2 * i / N][2 * i % N + 1] : both[1][i];
      const Gated point = gated(g.op, gate, up);
      values[i] = weight * point.value;
      dweight += gradients[i] * point.value;
      gate = weight * gradients[i] * point.gate_slope;
      up = weight * gradients[i] * point.up_slope;
    }
    if (g.backward) {
      store(wide + start(0), left_in(0), both[0]);
      store(wide + start(1), left_in(1), both[1]);
    } else {
      store(narrow + column, left, values);
    }
  }
  if (!g.backward) return;
  dweight = across_warp<Sum>(dweight);
  if (lane_number() == 0) g.routes.dweights[choice] = dweight;
}

class GpuExpertKernels final : public ExpertKernels {
 public:
  explicit GpuExpertKernels(Queue queue) : queue_(queue) {}

  void run_items(const SortWork& work) override { run_work(queue_, work); }
  void run_items(const ExpertBiasWork& work) override { run_work(queue_, work); }
  void multiply(const GroupedProduct& product) override { multiply_grouped(queue_, product); }

  void spread(const Routes& routes, const Matrix& tokens, const Matrix& rows) override {
    launch(queue_, rows.dtype == DType::bf16 ? spread_tokens<BFloat16> : spread_tokens<float>, warp_for_each(rows.rows),
           routes, tokens, rows);
  }
  void collect(const Routes& routes, const Matrix& rows, const Matrix& tokens) override {
    launch(queue_, rows.dtype == DType::bf16 ? collect_rows<BFloat16> : collect_rows<float>, warp_for_each(tokens.rows),
           routes, rows, tokens);
  }
  void gate(const Gating& gating) override {
    with_type(gating.wide.dtype, [&]<typename T>(T) {
      launch(queue_, gating.op.inputs_first ? gate_rows<T, true> : gate_rows<T, false>, warp_for_each(gating.wide.rows),
             gating);
    });
  }

 private:
  Queue queue_;
};

inline void run(Queue queue, const Experts& /*op*/, const KernelCall& call) {
  GpuExpertKernels kernels(queue);
  run_expert_steps(call, Backend::cuda, kernels);
}

inline void run(Queue queue, const ExpertsGrad& op, const KernelCall& call) { run(queue, op.experts, call); }

}  // namespace redco::cuda::kernels
