// The plans that the search chooses among. A pin only removes some of them.
#pragma once

#include "core/cost/cluster.h"
#include "core/plan/parallel.h"

namespace redco {

// What all the blocks of a plan share. It is filled in three steps: a mesh, a sketch, and the rest.
struct Outline {
  int pipeline = 1;
  int context = 1;
  int pool = 1;                     // the devices that a block shares out between data and tensor
  std::vector<int> tensor_degrees;  // those that a block may take, in rising order
  int expert = 1;
  bool has_long_rows = false;  // so that a layer may run in chunks

  int micro_batches = 1;
  bool offload = false;
  std::vector<Offload> offloads{Offload{}};  // what a block may keep on the host, besides its activations

  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  int virtual_stages = 1;
  bool overlap = false;
  int lanes = 1;
  bool pipeline_slack = false;

  int stage_devices() const { return context * pool; }
  bool defers_weights() const { return schedule == PipelineSchedule::zero_bubble; }
  bool operator==(const Outline&) const = default;
};

// An outline, with one option for each block and the first block of each virtual stage.
struct Arrangement {
  Outline outline;
  std::vector<BlockParallel> blocks;
  std::vector<int> first_blocks;

  bool operator==(const Arrangement&) const = default;
};

// The pins that may hold for only some blocks.
struct BlockPins {
  std::optional<int> zero;
  std::optional<bool> sequence;
  std::optional<Recompute> recompute;

  bool operator==(const BlockPins&) const = default;
};

class SearchSpace {
 public:
  // `step` and `cluster` outlive this. With `mixes_degrees`, blocks may differ in their data and tensor degrees.
  SearchSpace(const Graph& step, const Cluster& cluster, int devices, const ParallelPins& pins, bool mixes_degrees);

  int devices() const { return devices_; }
  const ParallelPins& pins() const { return pins_; }

  // Each lists the simplest first.
  std::vector<Outline> meshes() const;
  std::vector<Outline> sketches_of(Outline mesh) const;
  std::vector<Outline> outlines_of(Outline sketch) const;

  // None if the commonest layer's degrees do not give the outline's number of micro-batches.
  std::optional<Strategy> strategy_of(const Arrangement& arrangement) const;

 private:
  bool is_worth_trying(const Outline& mesh) const;
  std::vector<std::pair<PipelineSchedule, int>> schedules_of(int stages) const;
  std::optional<int64_t> micro_batch_size_of(const Outline& outline, int data) const;

  const Graph& step_;
  const Cluster& cluster_;
  int devices_;
  ParallelPins pins_;
  bool mixes_degrees_;
  int64_t rows_;
  int64_t experts_;
  bool splits_batch_;
  bool has_long_rows_;
  std::vector<Offload> offloads_;
};

// What a block may do in an outline, the simplest first.
std::vector<BlockParallel> list_block_options(const Outline& outline, const BlockPins& pins, bool is_layer = true);

// How many techniques a plan needs, each of which makes its predicted time a little less certain.
int count_techniques(const Outline& outline);
int count_techniques(const Arrangement& arrangement);

}  // namespace redco
