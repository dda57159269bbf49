// Reduce, along rows or down columns. The same two kernels add up the partial sums of the other ops.
#pragma once

#include "backends/cuda/kernels/combine.cuh"
#include "backends/cuda/kernels/pack.cuh"
#include "core/device/cuda_workspace.h"

namespace redco::cuda::kernels {

// Loads that a thread starts before it waits for the first.
constexpr int kLoadsInFlight = 4;

// Calls visit(x) on this thread's share of a row that its block streams, and on some `filler` past the row's end.
template <typename T, typename Visit>
__device__ void for_each_in_row(const T* row, int64_t width, float filler, Visit visit) {
  constexpr int N = kPack<T>;
  const int step = static_cast<int>(blockDim.x) * N;
  for (int64_t at = threadIdx.x * N; at < width; at += kLoadsInFlight * step) {
    Pack<T> packs[kLoadsInFlight];
#pragma unroll
    for (int turn = 0; turn < kLoadsInFlight; ++turn) {
      packs[turn] = load<N>(row + at + turn * step, width - at - turn * step, filler);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight * N; ++i) visit(packs[i / N][i % N]);
  }
}

template <typename T>
int threads_for_row(int64_t width) {
  return threads_for(ceil_div(width, kLoadsInFlight * kPack<T>), kThreads);
}

// The result is dense, as [outer, slice, inner].
struct SlicedReduce {
  ReduceGeometry geometry;
  int64_t slices, slice_length;
  float* result;
  bool accumulate;
};

// A block for each slice of each row.
template <typename T, typename Combine>
__global__ void reduce_rows(SlicedReduce reduce, const T* x) {
  const int64_t first = blockIdx.x % reduce.slices * reduce.slice_length;
  const int64_t length = min(reduce.slice_length, reduce.geometry.reduced - first);
  float total = Combine::kIdentity;
  for_each_in_row(x + blockIdx.x / reduce.slices * reduce.geometry.outer_stride + first, length, Combine::kIdentity,
                  [&](float value) { total = Combine::of(total, value); });
  total = across_block<Combine>(total);
  if (threadIdx.x == 0) reduce.result[blockIdx.x] = reduce.accumulate ? reduce.result[blockIdx.x] + total : total;
}

// A block takes a strip one cache line wide, so that even a narrow matrix gives many blocks.
constexpr int kStripPacks = 8;
constexpr int kStripRows = kThreads / kStripPacks;

template <typename T, typename Combine>
__global__ void reduce_columns(SlicedReduce reduce, const T* x) {
  constexpr int N = kPack<T>;
  constexpr int kStripWidth = kStripPacks * N;
  const ReduceGeometry& g = reduce.geometry;
  const int64_t strips = ceil_div(g.inner, kStripWidth);
  const int64_t part = blockIdx.x / strips;  // (outer, slice)
  const int64_t strip_column = blockIdx.x % strips * kStripWidth;
  const int64_t first = part % reduce.slices * reduce.slice_length;
  const int64_t end = min(first + reduce.slice_length, g.reduced);
  const int own_row = static_cast<int>(threadIdx.x) / kStripPacks;
  const int own_column = static_cast<int>(threadIdx.x) % kStripPacks * N;
  x += part / reduce.slices * g.outer_stride + strip_column + own_column;

  float totals[N];
#pragma unroll
  for (int i = 0; i < N; ++i) totals[i] = Combine::kIdentity;
  for (int64_t row = first + own_row; row < end; row += kLoadsInFlight * kStripRows) {
    Pack<T> packs[kLoadsInFlight];
#pragma unroll
    for (int turn = 0; turn < kLoadsInFlight; ++turn) {
      const int64_t at = row + turn * kStripRows;
      const int64_t left = at < end ? g.inner - strip_column - own_column : 0;
      packs[turn] = load<N>(x + at * g.reduced_stride, left, Combine::kIdentity);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight * N; ++i) totals[i % N] = Combine::of(totals[i % N], packs[i / N][i % N]);
  }

  __shared__ float of_row[kStripRows][kStripWidth + 1];
#pragma unroll
  for (int i = 0; i < N; ++i) of_row[own_row][own_column + i] = totals[i];
  __syncthreads();
  if (threadIdx.x >= kStripWidth || strip_column + threadIdx.x >= g.inner) return;
  float total = Combine::kIdentity;
  for (const auto& row : of_row) total = Combine::of(total, row[threadIdx.x]);
  float& result = reduce.result[part * g.inner + strip_column + threadIdx.x];
  result = reduce.accumulate ? result + total : total;
}

template <typename Combine, typename T>
void launch_reduce(Queue queue, const ReduceGeometry& geometry, int64_t slices, const T* x, float* result,
                   bool accumulate) {
  // Each slice starts on a vector. The last ones may be empty.
  const SlicedReduce reduce{geometry, slices, round_up(ceil_div(geometry.reduced, slices), kWidePack), result,
                            accumulate};
  const int64_t parts = geometry.outer * slices;
  if (geometry.inner == 1 && geometry.reduced_stride <= 1) {
    launch(queue, reduce_rows<T, Combine>, {parts, threads_for_row<T>(reduce.slice_length)}, reduce, x);
  } else {
    launch(queue, reduce_columns<T, Combine>, {parts * ceil_div(geometry.inner, kStripPacks * kPack<T>)}, reduce, x);
  }
}

// `partials` is dense, as [outer, count, inner], where `result` is [outer, inner].
template <typename Combine>
void combine_partials(Queue queue, const float* partials, int64_t count, int64_t inner, const TensorView& result) {
  launch_reduce<Combine>(queue, {result.element_count() / inner, count, inner, count * inner, inner}, 1, partials,
                         result.as<float>(), result.accumulate);
}

template <typename Combine>
void run_reduce(Queue queue, const KernelCall& call) {
  const ReduceGeometry geometry = reduce_geometry(call);
  const int64_t slices = cuda_reduce_slices(geometry);
  const TensorView& y = call.outputs[0];
  float* first_result = slices == 1 ? y.as<float>() : reinterpret_cast<float*>(call.workspace);
  with_type(call.inputs[0].dtype, [&]<typename T>(T) {
    launch_reduce<Combine>(queue, geometry, slices, call.inputs[0].as<T>(), first_result, slices == 1 && y.accumulate);
  });
  if (slices > 1) combine_partials<Combine>(queue, first_result, slices, geometry.inner, y);
}

inline void run(Queue queue, const Reduce& op, const KernelCall& call) {
  (op.reduction == Reduction::sum ? run_reduce<Sum> : run_reduce<Max>)(queue, call);
}

}  // namespace redco::cuda::kernels
