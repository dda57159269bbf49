// How the CPU kernels cut up their work, as far as that decides how much scratch memory they need.
#pragma once

#include "core/device/geometry.h"

namespace redco::cpu {

// Rows of scratch memory are padded to the widest vector.
constexpr int64_t kMaxLanes = 16;

// A thread works on a block of a product at a time. Its part of b is packed to stay in the second-level cache.
constexpr int64_t kBlockRows = 1056;
constexpr int64_t kBlockRowUnit = 48;  // whole tiles, and whole vectors
constexpr int64_t kBlockDepth = 512;
constexpr int64_t kPackedFloats = 128 * 1024;
constexpr int64_t kSummedColumns = 512;  // the sums of a bf16 result are kept apart until they are whole

// One thread's scratch for a product, in floats.
struct ProductScratch {
  int64_t a, b, sums;

  int64_t total() const { return a + b + sums; }
};

ProductScratch product_scratch(const Product& product);

// The most for any product, which is what a thread gets for those of experts.
constexpr int64_t kMostProductFloats = kBlockRows * (kBlockDepth + kSummedColumns) + kPackedFloats;

// What oneDNN may take for a product. None for a small one, which our own kernel does.
int64_t library_scratch_bytes(const Product& product, int threads);

// The scores of this many queries and keys exist at a time.
constexpr int64_t kTileQueries = 64;
constexpr int64_t kTileKeys = 48;

// The backward pass of one row and key head is an item of work. Where those are too few to keep the threads busy,
// each is cut into parts, which keep their own sums for dk and dv.
struct AttentionScratch {
  int64_t width;        // head_dim, padded
  int64_t tile_floats;  // for each thread
  int64_t wave_rows;    // rows of the batch in work at once
  int64_t parts;
  int64_t sum_floats;  // for each thread, or for each part of a wave if items are cut
  int64_t sum_count;
};

AttentionScratch attention_scratch(const KernelCall& call, int threads);

// One thread's scratch for one head of a CachedAttention: its query, its sum of values, and its statistics.
int64_t cached_head_floats(int64_t head_dim);

int64_t workspace_bytes(const KernelCall& call, int threads);
int64_t library_bytes(int threads);

}  // namespace redco::cpu
