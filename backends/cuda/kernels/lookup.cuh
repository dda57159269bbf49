// Lookup and LookupGrad.
#pragma once

#include "backends/cuda/kernels/movement.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace redco::cuda::kernels {

struct LookupShard {
  Rows tokens;
  const int32_t* ids;
  int64_t first_row, row_count;

  __device__ bool holds(int64_t id) const { return id >= first_row && id < first_row + row_count; }
};

inline LookupShard lookup_shard(const TensorView& table, const TensorView& ids) {
  const Extent& rows = table.extents[0];
  return {{ids.element_count(), table.element_count() / rows.size}, ids.as<int32_t>(), rows.origin, rows.size};
}

template <typename T>
__global__ void lookup_rows(LookupShard shard, const T* table, T* y) {
  constexpr int N = kPack<T>;
  const auto [token, column, left] = place_in<N>(shard.tokens);
  if (left <= 0) return;
  const int64_t id = shard.ids[token];
  const auto pack =
      load_optional<N>(shard.holds(id) ? table : nullptr, (id - shard.first_row) * shard.tokens.width + column, left);
  store_each<N>(y + token * shard.tokens.width + column, left, [&](int i) { return pack[i]; });
}

// Which of the 32 tokens from `first` on have this id, a bit for each.
__device__ inline uint32_t tokens_with_id(const LookupShard& shard, int32_t id, int64_t first) {
  const int64_t token = first + lane_number();
  return __ballot_sync(kAllLanes, token >= 0 && token < shard.tokens.count && shard.ids[token] == id);
}

// There is a warp for each token and stretch of columns. Those of an id's first token add up all of its tokens, in
// order, and the others end. Searching the ids, which sit in the cache, costs less than sorting them.
template <typename T>
__global__ void lookup_grad(LookupShard shard, int64_t frozen_row, int64_t warps_per_token, const T* dy,
                            float* dtable) {
  constexpr int N = kWidePack;
  const int64_t token = warp_number() / warps_per_token;
  if (token >= shard.tokens.count) return;
  const int32_t id = shard.ids[token];
  if (id == frozen_row || !shard.holds(id)) return;
  for (int64_t end = token; end > 0; end -= kWarp) {
    if (tokens_with_id(shard, id, end - kWarp) != 0) return;
  }

  const int64_t width = shard.tokens.width;
  const int64_t column = ((warp_number() - token * warps_per_token) * kWarp + lane_number()) * N;
  float totals[N] = {};
  for (int64_t first = token; first < shard.tokens.count; first += kWarp) {
    for (uint32_t found = tokens_with_id(shard, id, first); found != 0;) {
      Pack<T, N> packs[kLoadsInFlight];
#pragma unroll
      for (auto& pack : packs) {
        const int64_t next = first + __ffs(static_cast<int>(found)) - 1;
        pack = load_optional<N>(found != 0 ? dy : nullptr, next * width + column, width - column);
        found &= found - 1;
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight * N; ++i) totals[i % N] += packs[i / N][i % N];
    }
  }
  dtable += (id - shard.first_row) * width + column;
  const auto old = load<N>(dtable, width - column);
  store_each<N>(dtable, width - column, [&](int i) { return old[i] + totals[i]; });
}

inline void run(Queue queue, const Lookup& /*op*/, const KernelCall& call) {
  const LookupShard shard = lookup_shard(call.inputs[0], call.inputs[1]);
  with_type(call.inputs[0].dtype, [&]<typename T>(T) {
    launch(queue, lookup_rows<T>, thread_for_each_pack<kPack<T>>(shard.tokens), shard, call.inputs[0].as<T>(),
           call.outputs[0].as<T>());
  });
}

inline void run(Queue queue, const LookupGrad& op, const KernelCall& call) {
  if (!call.outputs[0].accumulate) run(queue, Fill{0}, call);
  const LookupShard shard = lookup_shard(call.outputs[0], call.inputs[1]);
  const int64_t warps_per_token = ceil_div(shard.tokens.width, kWarp * kWidePack);
  with_type(call.inputs[0].dtype, [&]<typename T>(T) {
    launch(queue, lookup_grad<T>, warp_for_each(shard.tokens.count * warps_per_token), shard, op.frozen_row,
           warps_per_token, call.inputs[0].as<T>(), call.outputs[0].as<float>());
  });
}

}  // namespace redco::cuda::kernels
