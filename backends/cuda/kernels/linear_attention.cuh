// The steps of the delta rule, and the short convolution that goes before it.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/pack.cuh"
#include "backends/cuda/kernels/portable.cuh"
#include "core/device/cuda_workspace.h"
#include "core/device/delta_steps.h"

namespace redco::cuda::kernels {

// Eight lanes share a line, so a dot product takes three exchanges, and a warp's four lines share what they load.
constexpr int kLineLanes = 8;

__device__ inline float across_line(float value) {
#pragma unroll
  for (int distance = kLineLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// One operand, as one head sees it.
struct HeadOperand {
  WordArray words;
  int start, pitch;

  __device__ HeadOperand(const HeadVectors& vectors, int head, int64_t all_heads)
      : words(vectors.words),
        start(static_cast<int>(start_of(vectors, 0, head, all_heads))),
        pitch(static_cast<int>(vectors.heads * vectors.width)) {}

  __device__ bool is_given() const { return words.data != nullptr; }
  __device__ float at(int64_t token, int index) const {
    return as_real(load_word(words, token * pitch + start + index));
  }
  // Calls visit(i, value) for a pack from `index` on, of which `left` elements exist.
  template <typename Visit>
  __device__ void for_pack(int64_t token, int index, int left, Visit visit) const {
    const auto visit_all = [&](const auto* data) {
      const auto pack = load<kWidePack>(data + token * pitch + start + index, left);
#pragma unroll
      for (int i = 0; i < kWidePack; ++i) visit(i, pack[i]);
    };
    if (words.dtype == DType::bf16) {
      visit_all(reinterpret_cast<const BFloat16*>(words.data));
    } else {
      visit_all(reinterpret_cast<const float*>(words.data));
    }
  }
  __device__ void set(int64_t token, int index, float value) const {
    store_word(words, token * pitch + start + index, as_word(value));
  }
};

// Each lane keeps N elements of its line's vector in registers, from the first token to the last.
template <int N>
__global__ void __launch_bounds__(kThreads, 1) recur_lines(const __grid_constant__ Recurrence r) {
  const int64_t lines = round_up(r.lines, kWarp / kLineLanes);
  const int64_t number = thread_number() / kLineLanes;
  const int64_t row = number / lines / r.heads;
  if (row >= r.batch) return;
  const auto head = static_cast<int>(number / lines % r.heads);
  // A line past the last takes part in the exchanges, and writes nothing.
  const bool is_real = number % lines < r.lines;
  const int line = is_real ? static_cast<int>(number % lines) : 0;
  const int own_lane = lane_number() % kLineLanes;
  const auto operand = [&](const HeadVectors& vectors) { return HeadOperand(vectors, head, r.heads); };
  const HeadOperand own = operand(r.own);
  const HeadOperand extra_scale = operand(r.extra_scale);
  const HeadOperand first = operand(r.first);
  const HeadOperand second = operand(r.second);
  const HeadOperand probe = operand(r.probe);
  const HeadOperand update = operand(r.update);
  const HeadOperand extra = operand(r.extra);
  const HeadOperand query = operand(r.query);

  float z[N] = {};
  const auto index_of = [&](int i) { return (i / kWidePack * kLineLanes + own_lane) * kWidePack + i % kWidePack; };
  // Elements past the vector's end read as 0, and so stay 0.
  const auto zip = [&](const HeadOperand& with, int64_t token, auto visit) {
#pragma unroll
    for (int from = 0; from < N; from += kWidePack)
      with.for_pack(token, index_of(from), static_cast<int>(r.size) - index_of(from),
                    [&](int i, float other) { visit(z[from + i], other); });
  };
  const auto dot = [&](const HeadOperand& with, int64_t token) {
    float sum = 0;
    zip(with, token, [&](float value, float other) { sum += value * other; });
    return across_line(sum);
  };
#pragma unroll 1
  for (int64_t step = 0; step < r.length; ++step) {
    const int64_t token = row * r.length + (r.backwards ? r.length - 1 - step : step);
    const float decay = decay_at(r, row, step, head);
#pragma unroll
    for (float& value : z) value *= decay;
    if (extra.is_given()) {
      const float scale = extra_scale.at(token, line);
      zip(extra, token, [&](float& value, float other) { value += scale * other; });
    }
    const float given = own.is_given() ? own.at(token, line) : 0;
    const float product = dot(probe, token);
    const float found = r.corrects ? given - product : product;
    const float scale = r.beta[token * r.heads + head] * (r.corrects ? found : given);
    zip(update, token, [&](float& value, float other) { value += scale * other; });
    const float answer = query.is_given() ? dot(query, token) : 0;
    if (!is_real || own_lane != 0) continue;
    if (first.is_given()) first.set(token, line, found);
    if (second.is_given()) second.set(token, line, answer);
  }
  if (r.last_state == nullptr || !is_real) return;
  float* const state = r.last_state + ((row * r.heads + head) * r.lines + line) * r.size;
#pragma unroll
  for (int from = 0; from < N; from += kWidePack)
    store_each<kWidePack>(state + index_of(from), r.size - index_of(from), [&](int i) { return z[from + i]; });
}

class GpuDeltaKernels final : public DeltaKernels {
 public:
  explicit GpuDeltaKernels(Queue queue) : queue_(queue) {}

  void recur(const Recurrence& r) override {
    constexpr int kMost = DeltaRule::kWidestHead / kLineLanes;
    launch(queue_, 2 * r.size <= DeltaRule::kWidestHead ? recur_lines<kMost / 2> : recur_lines<kMost>,
           thread_for_each(r.batch * r.heads * round_up(r.lines, kWarp / kLineLanes) * kLineLanes), r);
  }
  void run_items(const DeltaFinishWork& work) override { run_work(queue_, work); }

 private:
  Queue queue_;
};

inline void run(Queue queue, const DeltaRule& /*op*/, const KernelCall& call) {
  GpuDeltaKernels kernels(queue);
  run_delta_steps(call, kernels);
}

inline void run(Queue queue, const DeltaRuleGrad& /*op*/, const KernelCall& call) { run(queue, DeltaRule{}, call); }

template <typename T>
__global__ void convolve_tokens(const __grid_constant__ ConvolutionGeometry g) {
  constexpr int N = kPack<T>;
  const auto [token, column, left] = place_in<N>({g.x.rows, g.x.columns});
  if (left <= 0) return;
  float sums[N] = {};
  for (int64_t tap = 0; tap < g.taps; ++tap) {
    const int64_t other = tapped_token(g, token, tap);
    if (other < 0) continue;
    const auto x = load<N>(reinterpret_cast<const T*>(g.x.data) + other * g.x.pitch + column, left);
    const auto weights = load<N>(g.weights + tap * g.x.columns + column, left);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += x[i] * weights[i];
  }
  store(reinterpret_cast<T*>(g.other.data) + token * g.other.pitch + column, left, sums);
}

// A thread for each pack of each tap of each slice of the tokens.
template <typename T>
__global__ void sum_tap_slices(const __grid_constant__ ConvolutionGeometry g, int64_t slices, float* partial) {
  constexpr int N = kPack<T>;
  const auto [row, column, left] = place_in<N>({slices * g.taps, g.x.columns});
  if (left <= 0) return;
  const int64_t slice = row / g.taps;
  float sums[N] = {};
  for (int64_t token = slice * g.x.rows / slices; token < (slice + 1) * g.x.rows / slices; ++token) {
    const int64_t other = tapped_token(g, token, row % g.taps);
    if (other < 0) continue;
    const auto x = load<N>(reinterpret_cast<const T*>(g.x.data) + other * g.x.pitch + column, left);
    const auto dy = load<N>(reinterpret_cast<const T*>(g.other.data) + token * g.other.pitch + column, left);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += x[i] * dy[i];
  }
  store(partial + row * g.x.columns + column, left, sums);
}

static __global__ void join_tap_slices(const float* partial, int64_t slices, int64_t count, float* dtaps,
                                       bool accumulate) {
  const int64_t at = thread_number();
  if (at >= count) return;
  float sum = 0;
  for (int64_t slice = 0; slice < slices; ++slice) sum += partial[slice * count + at];
  dtaps[at] = accumulate ? dtaps[at] + sum : sum;
}

inline void run(Queue queue, const ShortConvolution& /*op*/, const KernelCall& call) {
  const ConvolutionGeometry g = convolution_geometry(call);
  with_type(g.x.dtype, [&]<typename T>(T) {
    launch(queue, convolve_tokens<T>, thread_for_each_pack<kPack<T>>({g.x.rows, g.x.columns}), g);
  });
}

inline void run(Queue queue, const ShortConvolutionGrad& /*op*/, const KernelCall& call) {
  const ConvolutionGeometry g = convolution_geometry(call);
  const int64_t slices = cuda_tap_slices(g);
  auto* partial = reinterpret_cast<float*>(call.workspace);
  with_type(g.x.dtype, [&]<typename T>(T) {
    launch(queue, sum_tap_slices<T>, thread_for_each_pack<kPack<T>>({slices * g.taps, g.x.columns}), g, slices,
           partial);
  });
  const int64_t count = g.taps * g.x.columns;
  launch(queue, join_tap_slices, thread_for_each(count), partial, slices, count, g.weights, call.outputs[0].accumulate);
}

}  // namespace redco::cuda::kernels
