// SoftmaxSums and SoftmaxSumsGrad.
#pragma once

#include "backends/cuda/kernels/reduce.cuh"

namespace redco::cuda::kernels {

struct LogitShard {
  Rows rows;
  int64_t pitch, first_class;
  const float* shifts;
  const int32_t* labels;
};

inline LogitShard logit_shard(const KernelCall& call) {
  const Matrix logits = as_matrix(call.inputs[0]);
  return {{logits.rows, logits.columns},
          logits.pitch,
          call.inputs[0].extents.back().origin,
          call.inputs[1].as<float>(),
          call.inputs[2].as<int32_t>()};
}

// A block for each row.
template <typename T>
__global__ void softmax_sums(LogitShard shard, const T* logits, float* totals, float* picked) {
  const int64_t row = blockIdx.x;
  const float shift = shard.shifts[row];
  logits += row * shard.pitch;
  float total = 0;
  for_each_in_row(logits, shard.rows.width, -INFINITY, [&](float logit) { total += __expf(logit - shift); });
  total = across_block<Sum>(total);
  if (threadIdx.x != 0) return;
  const int64_t label = shard.labels[row] - shard.first_class;
  totals[row] = total;
  picked[row] = label >= 0 && label < shard.rows.width ? to_float(logits[label]) - shift : 0;
}

template <typename T>
__global__ void softmax_sums_grad(LogitShard shard, const T* logits, const float* dtotals, const float* dpicked,
                                  T* dlogits, int64_t dlogits_pitch) {
  constexpr int N = kPack<T>;
  const auto [row, column, left] = place_in<N>(shard.rows);
  if (left <= 0) return;
  const auto pack = load<N>(logits + row * shard.pitch + column, left);
  const float shift = shard.shifts[row];
  const float dtotal = dtotals[row];
  const int64_t distance = shard.labels[row] - shard.first_class - column;
  const int label = distance >= 0 && distance < N ? static_cast<int>(distance) : -1;
  const float at_label = label >= 0 ? dpicked[row] : 0;
  store_each<N>(dlogits + row * dlogits_pitch + column, left,
                [&](int i) { return dtotal * __expf(pack[i] - shift) + (i == label ? at_label : 0); });
}

inline void run(Queue queue, const SoftmaxSums& /*op*/, const KernelCall& call) {
  const LogitShard shard = logit_shard(call);
  with_type(call.inputs[0].dtype, [&]<typename T>(T) {
    launch(queue, softmax_sums<T>, {shard.rows.count, threads_for_row<T>(shard.rows.width)}, shard,
           call.inputs[0].as<T>(), call.outputs[0].as<float>(), call.outputs[1].as<float>());
  });
}

inline void run(Queue queue, const SoftmaxSumsGrad& /*op*/, const KernelCall& call) {
  const LogitShard shard = logit_shard(call);
  with_type(call.inputs[0].dtype, [&]<typename T>(T) {
    launch(queue, softmax_sums_grad<T>, thread_for_each_pack<kPack<T>>(shard.rows), shard, call.inputs[0].as<T>(),
           call.inputs[3].as<float>(), call.inputs[4].as<float>(), call.outputs[0].as<T>(),
           as_matrix(call.outputs[0]).pitch);
  });
}

}  // namespace redco::cuda::kernels
