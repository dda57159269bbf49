// How a GPU runs an attention call: which path it takes, and what each keeps in the workspace.
#pragma once

#include <string_view>

#include "core/device/geometry.h"
#include "core/device/target.h"

namespace redco {

// From the fastest to the slowest. All give the same dropout masks as the CPU.
enum class AttentionPath : uint8_t {
  cudnn,   // for whole rows, with no dropout, cap or sinks
  ragged,  // cuDNN again, which takes each segment as a sequence of its own
  flash,   // our own fused kernels, which skip what segments hide
  tiled,   // cuBLASLt and our softmax, a tile of queries at a time
};

inline bool is_cudnn(AttentionPath path) { return path <= AttentionPath::ragged; }

struct AttentionChoice {
  AttentionPath path = AttentionPath::cudnn;
  std::string_view reason;  // for `tiled`, such as "it is in fp32"
};

// The same for an Attention and its AttentionGrad. A call may run on any later path instead, in the same workspace.
AttentionChoice cuda_attention_choice(const Target& target, const KernelCall& call);

// Whether cuDNN would still run a call of whole rows if they had a few segments.
bool suits_ragged_form(const Target& target, const AttentionGeometry& attention);

// All that cuDNN's graph depends on. Tensors are bf16, as [batch, position, head, feature].
struct FusedProblem {
  int compute_capability = 0;
  bool backward = false;
  int64_t batch = 0, queries = 0, keys = 0, heads = 0, kv_heads = 0, head_dim = 0;
  float scale = 1;
  bool causal = false;   // the last query sees the last key
  int64_t window = 0;    // with `causal`
  int64_t row_keys = 0;  // in a row of the batch, of which `keys` are those that some query sees
  // The sequences lie one after another, as a SegmentTable says. `batch` bounds their number, and `queries` all their
  // tokens. Both are rounded up, so that a few graphs serve all of a job's shapes.
  bool is_ragged = false;

  auto operator<=>(const FusedProblem&) const = default;  // NOLINT(modernize-use-nullptr): its own "!= 0"
};

// From the first key that the first query sees to the last that the last one does.
KeyRange seen_keys(const AttentionGeometry& attention);

FusedProblem fused_problem(const Target& target, const AttentionGeometry& attention, bool backward);
int64_t fused_workspace_bytes(const FusedProblem& problem);

// Where cuDNN finds each sequence of a ragged problem. The offsets are in elements, and one more ends each list.
struct SegmentTable {
  int64_t slots = 0;
  int32_t* lengths = nullptr;
  int64_t *q_offsets = nullptr, *k_offsets = nullptr, *statistic_offsets = nullptr;
};

// Offsets into the workspace, in bytes. cuDNN keeps a ragged log_sum_exp as [token, head].
struct RaggedLayout {
  int64_t lengths, q_offsets, k_offsets, statistic_offsets, statistics, library;
  int64_t total_bytes;
};

RaggedLayout ragged_layout(const FusedProblem& problem);

// The features of a result that one block of our fused kernels makes.
constexpr int64_t flash_slice_width(int64_t head_dim) { return head_dim <= 64 ? 64 : 128; }

// Tokens from `begin` to before `end`. An empty one is from INT32_MAX to 0, so that it changes no union.
struct TokenSpan {
  int32_t begin, end;
};

// These layouts give offsets into the workspace, in bytes.
struct FlashLayout {
  int64_t key_spans;               // a TokenSpan for each query
  int64_t query_spans, row_means;  // for the backward pass: one for each key, and an f32 like each of log_sum_exp
  int64_t score_keys;              // for dropout: the `score_key` of each of log_sum_exp
  int64_t total_bytes;
};

FlashLayout flash_layout(const AttentionGeometry& attention, bool backward);

// Operands are repacked as one matrix for each (batch, kv) pair, so that one batched product serves them all. The rows
// of a matrix like q, or of the scores, are (query, group).
struct TiledLayout {
  int64_t tile_queries;
  int64_t feature_pitch, key_pitch;  // in elements
  int64_t q, k, v;
  int64_t result;                   // the output, or dq
  int64_t scores, probabilities;    // f32 and T
  int64_t doutput;                  // the rest are for the backward pass
  int64_t dprobabilities, dscores;  // f32 and T
  int64_t dk, dv;                   // f32
  int64_t library, library_bytes;
  int64_t total_bytes;
};

TiledLayout tiled_layout(const AttentionGeometry& attention, bool backward);

}  // namespace redco
