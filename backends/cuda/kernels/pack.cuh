// Neighbouring elements, moved 128 bits at a time.
//
// Each access decides for itself: a whole, aligned pack takes vector instructions, and any other takes one element at a
// time. So every kernel handles the tails and odd starts of uneven shards without a second version.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

#include "backends/cuda/kernels/launch.cuh"

namespace redco::cuda::kernels {

constexpr int kVectorBytes = 16;

template <typename T>
constexpr int kPack = kVectorBytes / sizeof(T);

// For kernels that mix types: one vector of bf16, or two of f32.
constexpr int kWidePack = 8;

// Raw words, unpacked only when read, so that a thread can have several loads in flight before it waits for one.
template <typename T, int N = kPack<T>>
struct Pack {
  static constexpr int kWords = N * sizeof(T) / 4;
  static constexpr bool kHalves = sizeof(T) == 2;
  uint32_t words[kWords];

  __device__ auto operator[](int i) const {
    if constexpr (std::is_same_v<T, int32_t>) {
      return static_cast<int32_t>(words[i]);
    } else if constexpr (kHalves) {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
    } else {
      return __uint_as_float(words[i]);
    }
  }
};

// Rounds both to bf16, in one instruction.
__device__ inline uint32_t round_pair(float low, float high) {
#ifdef __CUDACC__
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
#else
  return to_bfloat16(low).bits | uint32_t{to_bfloat16(high).bits} << 16;
#endif
}

__device__ inline void store_one(float* target, float value) { *target = value; }
__device__ inline void store_one(BFloat16* target, float value) { target->bits = round_pair(value, value) & 0xffffU; }

// The elements of a pack that exist, when `left` remain in its row.
template <int N>
__device__ int valid_count(int64_t left) {
  return left >= N ? N : (left > 0 ? static_cast<int>(left) : 0);
}

__device__ inline bool is_vector_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

// Elements past `left`, which may be 0 or less, are not touched, and read as `filler`: 0 or an infinity.
template <int N, typename T>
__device__ Pack<T, N> load(const T* source, int64_t left, float filler = 0) {
  using Result = Pack<T, N>;
  Result pack;
  const int valid = valid_count<N>(left);
  if (valid == N && is_vector_aligned(source)) {
#pragma unroll
    for (int word = 0; word < Result::kWords; word += 4) {
      const uint4 vector = reinterpret_cast<const uint4*>(source)[word / 4];
      pack.words[word] = vector.x;
      pack.words[word + 1] = vector.y;
      pack.words[word + 2] = vector.z;
      pack.words[word + 3] = vector.w;
    }
    return pack;
  }
  const uint32_t filler_bits = __float_as_uint(filler);
#pragma unroll
  for (int word = 0; word < Result::kWords; ++word) {
    if constexpr (Result::kHalves) {
      const uint32_t low = 2 * word < valid ? source[2 * word].bits : filler_bits >> 16;
      const uint32_t high = 2 * word + 1 < valid ? source[2 * word + 1].bits : filler_bits >> 16;
      pack.words[word] = low | high << 16;
    } else {
      pack.words[word] = word < valid ? reinterpret_cast<const uint32_t*>(source)[word] : filler_bits;
    }
  }
  return pack;
}

// Zeros, for an operand that is null.
template <int N, typename T>
__device__ Pack<T, N> load_optional(const T* operand, int64_t at, int64_t left) {
  return operand != nullptr ? load<N>(operand + at, left) : Pack<T, N>{};
}

template <int N, typename T>
__device__ void store(T* target, int64_t left, const float (&values)[N]) {
  using Result = Pack<T, N>;
  const int valid = valid_count<N>(left);
  if (valid == N && is_vector_aligned(target)) {
    const auto word = [&](int index) {
      if constexpr (Result::kHalves) {
        return round_pair(values[2 * index], values[2 * index + 1]);
      } else {
        return __float_as_uint(values[index]);
      }
    };
#pragma unroll
    for (int first = 0; first < Result::kWords; first += 4) {
      // A plain assignment can be merged with the stores below, and then is no longer a vector.
      __stwb(reinterpret_cast<uint4*>(target) + first / 4,
             uint4{word(first), word(first + 1), word(first + 2), word(first + 3)});
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < valid) store_one(target + i, values[i]);
  }
}

// Stores element(0) to element(N - 1).
template <int N, typename T, typename Element>
__device__ void store_each(T* target, int64_t left, Element element) {
  float values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = element(i);
  store(target, left, values);
}

struct Rows {
  int64_t count, width;
};

// A thread's place in a grid that has one for each pack of each row.
struct Place {
  int64_t row, column;
  int64_t left;  // in the row; 0 for a thread past the last row
};

template <int N>
Grid thread_for_each_pack(Rows rows) {
  return thread_for_each(rows.count * ceil_div(rows.width, N));
}

template <int N>
__device__ Place place_in(Rows rows) {
  const int64_t packs = ceil_div(rows.width, N);
  const int64_t row = rows.count == 1 && thread_number() < packs ? 0 : thread_number() / packs;
  const int64_t column = (thread_number() - row * packs) * N;
  return {row, column, row < rows.count ? rows.width - column : 0};
}

}  // namespace redco::cuda::kernels
