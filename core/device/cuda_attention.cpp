#include "core/device/cuda_attention.h"

#include <algorithm>
#include <bit>

#include "core/base/units.h"
#include "core/device/carver.h"
#include "core/ir/ops/fused/attention.h"

namespace redco {
namespace {

// Tensor cores and 128-bit accesses want rows that start every 16 bytes.
constexpr int64_t kPitchMultiple = 8;

// A block keeps 192 rows of a head in shared memory, and the smallest GPUs have 99 KiB.
constexpr int64_t kWidestFlashHead = 256;

std::string_view reason_to_tile(const AttentionGeometry& g) {
  if (g.dtype != DType::bf16) return "it is in fp32";
  if (g.op.biased) return "it has a bias";
  if (g.head_dim % kPitchMultiple != 0) return "its head size is not a multiple of 8";
  if (g.head_dim > kWidestFlashHead) return "its heads are wider than 256";
  return {};
}

// cuDNN would need other masks as a tensor, and draws dropout masks that depend on the plan. Without atomics, its
// backward pass keeps the gradient of every score.
bool suits_cudnn(const Target& target, const AttentionGeometry& g) {
  const AttentionMask& mask = g.op.mask;
  const bool is_plain_mask = mask.causal ? mask.query_offset + g.queries <= g.keys : mask.window == 0;
  return is_plain_mask && g.op.dropout == 0 && g.op.soft_cap == 0 && !g.op.has_sinks && !target.deterministic &&
         g.queries > 1 && g.keys > 1 && g.head_dim <= (target.compute_capability / 10 == 9 ? 256 : 128);
}

// The next of 1, 2, 3, 4, 6, 8, 12...
int64_t rounded_bound(int64_t count) {
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  return 4 * count <= 3 * power ? 3 * power / 4 : power;
}

}  // namespace

// On other GPUs, its workspace grows with the number of sequences times the longest.
bool suits_ragged_form(const Target& target, const AttentionGeometry& attention) {
  const int generation = target.compute_capability / 10;
  return (generation == 9 || generation == 10) && attention.queries == attention.keys && suits_cudnn(target, attention);
}

AttentionChoice cuda_attention_choice(const Target& target, const KernelCall& call) {
  const AttentionGeometry attention = attention_geometry(call);
  if (const std::string_view reason = reason_to_tile(attention); !reason.empty()) return {AttentionPath::tiled, reason};
  if (!attention.op.segmented) return {suits_cudnn(target, attention) ? AttentionPath::cudnn : AttentionPath::flash};
  // cuDNN starts work for every sequence that there might be, which does not pay for many short ones.
  constexpr int64_t kMostSequences = 128;
  const int64_t sequences = attention.batch * attention.op.most_segments;
  const bool is_ragged = sequences > 0 && sequences <= kMostSequences && suits_ragged_form(target, attention);
  return {is_ragged ? AttentionPath::ragged : AttentionPath::flash};
}

KeyRange seen_keys(const AttentionGeometry& attention) {
  return {visible_keys(attention.op.mask, 0, attention.keys).begin,
          visible_keys(attention.op.mask, attention.queries - 1, attention.keys).end};
}

FusedProblem fused_problem(const Target& target, const AttentionGeometry& attention, bool backward) {
  const KeyRange seen = seen_keys(attention);
  FusedProblem problem{.compute_capability = target.compute_capability,
                       .backward = backward,
                       .batch = attention.batch,
                       .queries = attention.queries,
                       .keys = seen.end - seen.begin,
                       .heads = attention.kv * attention.group,
                       .kv_heads = attention.kv,
                       .head_dim = attention.head_dim,
                       .scale = attention.op.scale,
                       .causal = attention.op.mask.causal,
                       .window = attention.op.mask.window,
                       .row_keys = attention.keys,
                       .is_ragged = attention.op.segmented};
  if (!problem.is_ragged) return problem;
  constexpr int64_t kFewestSequences = 16;
  constexpr int64_t kFewestTokens = 1024;
  problem.batch = rounded_bound(std::max(attention.batch * attention.op.most_segments, kFewestSequences));
  problem.queries = problem.keys = problem.row_keys =
      rounded_bound(std::max(attention.batch * attention.queries, kFewestTokens));
  return problem;
}

int64_t fused_workspace_bytes(const FusedProblem& problem) {
  constexpr int64_t kLeastBytes = 256 * kKiB;
  if (!problem.backward) return kLeastBytes;
  // cuDNN pads its own buffers to whole tiles.
  constexpr int64_t kTile = 128;
  const int64_t queries = round_up(problem.queries, kTile);
  const int64_t keys = round_up(problem.row_keys, kTile);  // so that it is the same wherever the queries lie
  const int64_t features = round_up(problem.head_dim, 64);
  // dq and a row sum in f32, and dk and dv for each query head before a group's are added up.
  return kLeastBytes +
         4 * (problem.is_ragged ? 1 : problem.batch) * problem.heads * (queries * (features + 2) + 2 * keys * features);
}

RaggedLayout ragged_layout(const FusedProblem& problem) {
  const int64_t list_bytes = (problem.batch + 1) * static_cast<int64_t>(sizeof(int64_t));
  Carver carver;
  return {.lengths = carver.take(list_bytes),
          .q_offsets = carver.take(list_bytes),
          .k_offsets = carver.take(list_bytes),
          .statistic_offsets = carver.take(list_bytes),
          .statistics = carver.take(problem.queries * problem.heads * element_bytes(DType::f32)),
          .library = carver.take(fused_workspace_bytes(problem)),
          .total_bytes = carver.used_bytes};
}

FlashLayout flash_layout(const AttentionGeometry& attention, bool backward) {
  const int64_t queries = attention.batch * attention.queries;
  const int64_t statistics = queries * attention.kv * attention.group;
  constexpr int64_t kSpanBytes = sizeof(TokenSpan);
  constexpr int64_t kKeyBytes = sizeof(uint64_t);
  Carver carver;
  return {.key_spans = carver.take(queries * kSpanBytes),
          .query_spans = carver.take(backward ? attention.batch * attention.keys * kSpanBytes : 0),
          .row_means = carver.take(backward ? statistics * element_bytes(DType::f32) : 0),
          .score_keys = carver.take(attention.op.dropout > 0 ? statistics * kKeyBytes : 0),
          .total_bytes = carver.used_bytes};
}

TiledLayout tiled_layout(const AttentionGeometry& attention, bool backward) {
  constexpr int64_t kTileScores = int64_t{1} << 24;
  constexpr int64_t kFewestTileQueries = 16;
  // With several tiles, a causal call skips most of the keys that it cannot see.
  constexpr int64_t kFewestTiles = 4;
  const int64_t pairs = attention.batch * attention.kv;
  TiledLayout layout{.feature_pitch = round_up(attention.head_dim, kPitchMultiple),
                     .key_pitch = round_up(attention.keys, kPitchMultiple)};
  const int64_t query_scores = pairs * attention.group * layout.key_pitch;
  const int64_t wanted = std::min(kTileScores / query_scores, attention.queries / kFewestTiles);
  layout.tile_queries = std::min(attention.queries, round_up(std::max<int64_t>(wanted, 1), kFewestTileQueries));

  const int64_t width = element_bytes(attention.dtype);
  const int64_t like_q = pairs * attention.queries * attention.group * layout.feature_pitch;
  const int64_t like_k = pairs * attention.keys * layout.feature_pitch;
  const int64_t like_scores = layout.tile_queries * query_scores;
  Carver carver;
  layout.q = carver.take(like_q * width);
  layout.k = carver.take(like_k * width);
  layout.v = carver.take(like_k * width);
  layout.result = carver.take(like_q * width);
  layout.scores = carver.take(like_scores * 4);
  layout.probabilities = carver.take(like_scores * width);
  if (backward) {
    layout.doutput = carver.take(like_q * width);
    layout.dprobabilities = carver.take(like_scores * 4);
    layout.dscores = carver.take(like_scores * width);
    layout.dk = carver.take(like_k * 4);
    layout.dv = carver.take(like_k * 4);
  }
  layout.library_bytes = kMiB;
  layout.library = carver.take(layout.library_bytes);
  layout.total_bytes = carver.used_bytes;
  return layout;
}

}  // namespace redco
