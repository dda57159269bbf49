#include "core/plan/parallel.h"

#include <numeric>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/shard/layout.h"
#include "core/workload/step.h"

namespace redco {
namespace {

using Kind = TacticKind;

// Each chunk reads the head's weights again, so chunks are as large as memory comfortably allows.
constexpr int64_t loss_chunk_bytes(Backend backend) { return backend == Backend::cpu ? 128 * kMiB : 1 * kGiB; }

// The largest tensor of a chunked layer's. A feed-forward network has several at once.
constexpr int64_t layer_chunk_bytes(Backend backend) { return loss_chunk_bytes(backend) / 4; }

// The most bytes that a chunk of this value may have, or 0 if it is never cut into chunks.
int64_t chunk_bytes_of(const Graph& step, const ValueInfo& value, Backend backend) {
  static const Symbol wide(kFeedForwardDim);
  const Block::Kind kind = step.blocks[step.nodes[value.producer].site.block].kind;
  if (!has_dim(value.type.shape, kSequenceDim)) return 0;
  if (kind == Block::Kind::loss) return loss_chunk_bytes(backend);
  return kind == Block::Kind::layer && has_dim(value.type.shape, wide) ? layer_chunk_bytes(backend) : 0;
}

// A manual split does the work of one of the named tactics.
Kind role_of(const Tactic& tactic) {
  if (tactic.kind != Kind::split) return tactic.kind;
  return tactic.dim == kBatchDim ? Kind::data : (tactic.dim == kSequenceDim ? Kind::context : Kind::tensor);
}

// An axis goes to the first tactic that splits a block's activations over it. A manual split may reach only a few
// nodes, so it counts only for the axes that no named tactic has.
AxisList axes_for(const Strategy& strategy, int block, Kind kind) {
  AxisList axes;
  AxisSet taken;
  for (const bool is_manual : {false, true}) {
    for (const Tactic& tactic : strategy.tactics) {
      const Kind role = role_of(tactic);
      const bool splits_work = role == Kind::data || role == Kind::tensor || role == Kind::context;
      if (!splits_work || (tactic.kind == Kind::split) != is_manual || !tactic.blocks.has(block)) continue;
      for (const Axis axis : tactic.axes.without(taken)) {
        if (role == kind) axes.push_back(axis);
        taken.add(axis);
      }
    }
  }
  return axes;
}

int64_t largest_piece(const Mesh& mesh, int64_t size, const AxisList& axes) {
  return range_at(mesh, size, axes, {}).size;
}

// As an axis of `ways` ranks cuts it: by each prime factor, from the largest.
int64_t first_piece(int64_t size, int ways) {
  std::vector<int> factors = prime_factors(ways);
  std::ranges::reverse(factors);
  for (const int factor : factors) size = piece_of({0, size}, factor, 0).size;
  return size;
}

// The most rows that a device holds at a time in one block.
int64_t rows_at_a_time(const Strategy& strategy, int64_t rows, int block) {
  const Mesh& mesh = strategy.mesh;
  const Range micro_batch{0, largest_piece(mesh, rows, {kMicroBatchAxis})};
  int64_t held = 0;
  for (int lane = 0; lane < mesh.lanes(); ++lane) {
    held += largest_piece(mesh, piece_of(micro_batch, mesh.lanes(), lane).size, axes_for(strategy, block, Kind::data));
  }
  return held;
}

int commonest_block(const Graph& step, const Strategy& strategy) {
  std::vector<BlockParallel> blocks;
  for (int block = 0; block < std::ssize(step.blocks); ++block)
    blocks.push_back(parallel_of_block(step, strategy, block));
  return commonest_layer(step, blocks);
}

}  // namespace

Strategy empty_strategy(const Graph& step, const Parallel& parallel) {
  const int parts = parallel.pipeline * parallel.virtual_stages;
  Strategy strategy{.micro_batch_size = parallel.micro_batch_size,
                    .first_blocks = parts == 1 ? std::vector{0} : balance(flops_of_blocks(step), parts),
                    .schedule = parallel.schedule,
                    .overlap = parallel.overlap};
  strategy.mesh.stages = parallel.pipeline;
  strategy.mesh.add(kDataAxis, parallel.block.data);
  strategy.mesh.add(kContextAxis, parallel.context);
  strategy.mesh.add(kTensorAxis, parallel.block.tensor);
  return strategy;
}

void add_tactics(Strategy& strategy, const BlockParallel& parallel, BlockRange blocks) {
  const Mesh& mesh = strategy.mesh;
  const AxisList context = mesh.named(kContextAxis);
  AxisList data;
  AxisList tensor;
  for (const Axis axis : AxisList(mesh.device_axes() - context.set())) {
    (mesh.size(data.set()) < parallel.data ? data : tensor).push_back(axis);
  }
  ensure(mesh.size(data.set()) == parallel.data && mesh.size(tensor.set()) == parallel.tensor,
         "the mesh has no axes for data={} and tensor={}", parallel.data, parallel.tensor);

  std::vector<Tactic>& tactics = strategy.tactics;
  // The experts take their axes first, and the innermost, since their traffic is that of activations.
  const AxisList pool(data.set() | tensor.set());
  AxisSet expert;
  for (size_t index = pool.size(); index-- > 0;) {
    if (parallel.expert / mesh.size(expert) % mesh.axes[pool[index]].size == 0) expert.add(pool[index]);
  }
  if (!expert.empty()) tactics.push_back({Kind::expert, AxisList(expert), blocks});
  if (!data.empty()) tactics.push_back({Kind::data, data, blocks});
  if (!tensor.empty()) tactics.push_back({Kind::tensor, tensor, blocks});
  if (!context.empty()) tactics.push_back({Kind::context, context, blocks});
  if (parallel.sequence) tactics.push_back({Kind::sequence, tensor, blocks});
  // The ranks of a context hold the same weights too, so they share the optimizer's work.
  if (parallel.zero > 0) tactics.push_back({Kind::zero, AxisList(data.set() | context.set()), blocks, parallel.zero});
  if (parallel.recompute != Recompute::none) tactics.push_back({Kind::recompute, {}, blocks, 0, parallel.recompute});
  if (parallel.offload.any()) tactics.push_back({.kind = Kind::offload, .blocks = blocks, .what = parallel.offload});
}

int64_t count_experts(const Graph& graph) {
  const Symbol expert(kExpertDim);
  int64_t most = 0;
  for (const ValueInfo& value : graph.values) {
    if (has_dim(value.type.shape, expert)) most = std::max(most, dim_named(value.type.shape, expert).size);
  }
  return most;
}

bool has_kv_cache(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return graph.state_of(node) != nullptr && graph.state_of(node)->kind == StateKind::cache;
  });
}

int64_t RowSplit::lane_rows(int64_t micro_batch_rows) const {
  return first_piece(piece_of({0, micro_batch_rows}, lanes, 0).size, data);
}

int64_t RowSplit::device_rows(int64_t micro_batch_rows) const {
  int64_t rows = 0;
  for (int lane = 0; lane < lanes; ++lane) rows += first_piece(piece_of({0, micro_batch_rows}, lanes, lane).size, data);
  return rows;
}

int64_t RowSplit::most_rows(int micro_batches) const {
  return device_rows(piece_of({0, batch_rows}, micro_batches, 0).size);
}

int RowSplit::micro_batches_for(int64_t micro_batch_size) const {
  auto count = static_cast<int>(ceil_div(ceil_div(batch_rows, data), micro_batch_size));
  while (most_rows(count) > micro_batch_size) ++count;
  return count;
}

bool has_long_rows(const Graph& step, Backend backend) {
  const int64_t rows = batch_shape_of(step).rows;
  return std::ranges::any_of(step.values, [&](const ValueInfo& value) {
    const int64_t most = chunk_bytes_of(step, value, backend);
    return most > 0 && element_count(value.type.shape) * element_bytes(value.type.dtype) / rows > most;
  });
}

void set_time_axes(Strategy& strategy, const Graph& step, Backend backend) {
  Mesh& mesh = strategy.mesh;
  if (has_kv_cache(step)) {
    for (const Axis axis : AxisList(kTimeAxes)) mesh.axes[axis].size = 1;
    return;
  }
  const BatchShape batch = batch_shape_of(step);
  const int commonest = commonest_block(step, strategy);
  int& micro_batches = mesh.axes[kMicroBatchAxis].size;
  const int data = mesh.size(axes_for(strategy, commonest, Kind::data).set());
  micro_batches = static_cast<int>(ceil_div(batch.rows, strategy.micro_batch_size * data));
  while (rows_at_a_time(strategy, batch.rows, commonest) > strategy.micro_batch_size) ++micro_batches;

  int64_t chunks = 1;
  for (const ValueInfo& value : step.values) {
    const int block = step.nodes[value.producer].site.block;
    const Shape& shape = value.type.shape;
    const int64_t most_bytes = chunk_bytes_of(step, value, backend);
    if (most_bytes == 0 ||
        (step.blocks[block].kind == Block::Kind::layer && recompute_of(step, strategy, block) != Recompute::chunked))
      continue;
    const int64_t tokens = shape[find_dim(shape, kSequenceDim)].size;
    const int64_t length = largest_piece(mesh, tokens, axes_for(strategy, block, Kind::context));
    const int64_t token_bytes = element_count(shape) / (batch.rows * tokens) * element_bytes(value.type.dtype) /
                                mesh.size(axes_for(strategy, block, Kind::tensor).set());
    const int64_t bytes = ceil_div(rows_at_a_time(strategy, batch.rows, block), mesh.lanes()) * length * token_bytes;
    chunks = std::max(chunks, std::min(length, ceil_div(bytes, most_bytes)));
  }
  mesh.axes[kChunkAxis].size = static_cast<int>(chunks);
}

Strategy uniform_strategy(const Graph& step, const Parallel& parallel, Backend backend) {
  Strategy strategy = empty_strategy(step, parallel);
  add_tactics(strategy, parallel.block);
  set_time_axes(strategy, step, backend);
  return strategy;
}

std::vector<int> balance(const std::vector<double>& costs, int parts) {
  const int count = static_cast<int>(costs.size());
  std::vector<double> before(count + 1);
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);
  // Among cuts with the same largest run, the sum of squares prefers the most even.
  struct Cut {
    std::pair<double, double> largest_and_squares{std::numeric_limits<double>::infinity(), 0};
    int last_begin = 0;
  };
  std::vector<std::vector<Cut>> best(parts + 1, std::vector<Cut>(count + 1));
  best[0][0].largest_and_squares = {0, 0};
  for (int part = 1; part <= parts; ++part) {
    for (int end = 1; end <= count; ++end) {
      for (int begin = end; begin >= 0; --begin) {
        const double sum = before[end] - before[begin];
        if (sum > best[part][end].largest_and_squares.first) break;
        const auto [largest, squares] = best[part - 1][begin].largest_and_squares;
        const Cut cut{{std::max(largest, sum), squares + sum * sum}, begin};
        if (cut.largest_and_squares <= best[part][end].largest_and_squares) best[part][end] = cut;
      }
    }
  }
  std::vector<int> begins(parts);
  for (int part = parts, end = count; part > 0; --part) end = begins[part - 1] = best[part][end].last_begin;
  return begins;
}

AxisSet idle_axes(const Strategy& strategy) {
  AxisSet idle = strategy.mesh.device_axes();
  for (const Tactic& tactic : strategy.tactics) {
    if (tactic.kind != Kind::zero && tactic.kind != Kind::whole) idle = idle - tactic.axes.set();
  }
  return idle;
}

int commonest_layer(const Graph& step, const std::vector<BlockParallel>& blocks) {
  std::vector<std::pair<int, int>> counts;  // a layer, and how many are like it
  for (int block = 0; block < std::ssize(blocks); ++block) {
    if (step.blocks[block].kind != Block::Kind::layer) continue;
    auto like = std::ranges::find_if(counts, [&](const auto& each) { return blocks[each.first] == blocks[block]; });
    if (like == counts.end()) like = counts.emplace(like, block, 0);
    ++like->second;
  }
  return counts.empty() ? 0 : std::ranges::max(counts, {}, &std::pair<int, int>::second).first;
}

BlockParallel parallel_of_block(const Graph& step, const Strategy& strategy, int block) {
  const Tactic* zero = strategy.first_tactic(Kind::zero, block);
  const Tactic* expert = strategy.first_tactic(Kind::expert, block);
  return {.data = strategy.mesh.size(axes_for(strategy, block, Kind::data).set()),
          .tensor = strategy.mesh.size(axes_for(strategy, block, Kind::tensor).set()),
          .zero = zero == nullptr ? 0 : zero->zero,
          .sequence = strategy.first_tactic(Kind::sequence, block) != nullptr,
          .recompute = recompute_of(step, strategy, block),
          .expert = expert == nullptr ? 1 : strategy.mesh.size(expert->axes.set()),
          .offload = strategy.offload_of(block)};
}

Parallel parallel_of(const Graph& step, const Strategy& strategy) {
  const int block = commonest_block(step, strategy);
  return {.block = parallel_of_block(step, strategy, block),
          .pipeline = strategy.mesh.stages,
          .context = strategy.mesh.size(axes_for(strategy, block, Kind::context).set()),
          .micro_batch_size = strategy.micro_batch_size,
          .schedule = strategy.schedule,
          .virtual_stages = static_cast<int>(strategy.first_blocks.size()) / strategy.mesh.stages,
          .offload = strategy.offloaded().any(),
          .overlap = strategy.overlap};
}

}  // namespace redco
