// Strategies in the terms of the `parallel` keys: degrees and switches, for the whole model and for each block.
#pragma once

#include "core/device/target.h"
#include "core/ir/graph.h"
#include "core/shard/strategy.h"

namespace redco {

// What may differ from block to block.
struct BlockParallel {
  int data = 1;
  int tensor = 1;
  int zero = 0;
  bool sequence = false;
  Recompute recompute = Recompute::none;
  int expert = 1;  // divides data * tensor
  Offload offload;

  bool operator==(const BlockParallel&) const = default;
};

struct Parallel {
  BlockParallel block;  // the commonest
  int pipeline = 1;
  int context = 1;
  int64_t micro_batch_size = 1;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  int virtual_stages = 1;  // on each rank
  bool offload = false;    // whether any block does
  bool overlap = false;

  bool operator==(const Parallel&) const = default;
};

// The names of the mesh's axes, outermost first.
constexpr std::string_view kDataAxis = "d";
constexpr std::string_view kContextAxis = "x";
constexpr std::string_view kTensorAxis = "t";

// The mesh for these degrees and the stages, with no tactics yet.
Strategy empty_strategy(const Graph& step, const Parallel& parallel);

// Appends the tactics that give a range of blocks these degrees. Its tensor axes are the mesh's innermost.
void add_tactics(Strategy& strategy, const BlockParallel& parallel, BlockRange blocks = {});

// The most in any layer, or 0.
int64_t count_experts(const Graph& graph);

// Whether the graph fills or reads a KV cache. A cache holds all the rows at once, so such a graph is not split in
// time.
bool has_kv_cache(const Graph& graph);

// How a device's rows depend on the number of micro-batches, when `data` ranks share each of them.
struct RowSplit {
  int64_t batch_rows = 1;
  int data = 1;
  int lanes = 1;

  // What the first rank holds of a micro-batch with so many rows: in the first lane, and in all.
  int64_t lane_rows(int64_t micro_batch_rows) const;
  int64_t device_rows(int64_t micro_batch_rows) const;
  // The same of the first micro-batch, which is the largest.
  int64_t most_rows(int micro_batches) const;
  // The fewest with which no device holds more than `micro_batch_size` rows.
  int micro_batches_for(int64_t micro_batch_size) const;
};

// Whether one row is so long that it would be cut into chunks.
bool has_long_rows(const Graph& step, Backend backend);

// Once the tactics are in: the fewest micro-batches that respect the bound, and chunks of a bounded size.
void set_time_axes(Strategy& strategy, const Graph& step, Backend backend);

// All three, for a plan in which every block is alike.
Strategy uniform_strategy(const Graph& step, const Parallel& parallel, Backend backend);

// Cuts a row of costs into `parts` runs with the smallest largest sum, and returns where each begins.
std::vector<int> balance(const std::vector<double>& costs, int parts);

// Those along which every rank repeats the same work.
AxisSet idle_axes(const Strategy& strategy);

// The first of the layers that most others are like.
int commonest_layer(const Graph& step, const std::vector<BlockParallel>& blocks);

BlockParallel parallel_of_block(const Graph& step, const Strategy& strategy, int block);
Parallel parallel_of(const Graph& step, const Strategy& strategy);

}  // namespace redco
