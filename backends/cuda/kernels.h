// Our own kernels, as the host sees them. Their source is in kernels/, which the tests also compile for the CPU.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device/cuda_attention.h"

namespace redco::cuda {

// Where work goes. A rehearsal plans it and loads its code, which may block. It runs nothing but the
// products that it tries out.
struct Queue {
  cudaStream_t stream = nullptr;
  bool rehearsal = false;
};

// `count` products, with each operand's matrices its stride apart, in elements. The sum is scaled, and the bias is not.
struct BatchedProduct {
  Product product;
  int64_t count = 1;
  int64_t a_stride = 0, b_stride = 0, c_stride = 0;
  float scale = 1;
};

// The scores of some queries against some keys, in the workspace of a TiledLayout. Each matrix has queries * group
// rows.
struct ScoreTile {
  AttentionGeometry attention;
  int64_t first_query, queries, first_key, keys, pitch;
  float *scores, *dprobabilities;
  std::byte *probabilities, *dscores;
};

// A call of our fused attention, with the parts of a FlashLayout.
struct FlashInputs {
  AttentionGeometry attention;
  bool backward;
  TokenSpan *key_spans, *query_spans;
  float* row_means;
  uint64_t* score_keys;
  uint32_t drop_threshold;
  float kept_factor;
};

struct Kernels {
  // Any op but Contract, Attention and AttentionGrad.
  void (*run)(Queue, const KernelCall&);
  // The last resort, for a product that cuBLASLt refuses or gets wrong. Its k may be 0.
  void (*multiply)(Queue, const BatchedProduct&);

  // Scores become probabilities, with dropout, and the call's log_sum_exp is written.
  void (*softmax)(Queue, const ScoreTile&);
  // Scores and dprobabilities become probabilities and dscores, and the tile's rows of the call's dbias are written.
  void (*softmax_grad)(Queue, const ScoreTile&);

  void (*list_segments)(Queue, const AttentionGeometry&, const SegmentTable&);

  // Its operands start on multiples of 16 bytes.
  void (*flash_attention)(Queue, const FlashInputs&);
};

namespace kernels {
Kernels table();
}

// Throws unless `status` is success. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

}  // namespace redco::cuda
