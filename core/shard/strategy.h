// How a step is spread over devices and time. It names blocks and parameters, never nodes, so it can be saved.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "core/ir/graph.h"
#include "core/shard/mesh.h"
#include "core/spec/spec.h"

namespace redco {

struct BlockRange {
  int begin = 0;
  int end = std::numeric_limits<int>::max();

  bool has(int block) const { return block >= begin && block < end; }
  bool operator==(const BlockRange&) const = default;
};

struct Tactic {
  TacticKind kind = TacticKind::data;
  AxisList axes;
  BlockRange blocks;
  int zero = 0;                           // for `zero`: the stage
  Recompute recompute = Recompute::none;  // for `recompute`
  std::string values;                     // for `split` and `whole`: a shell pattern for parameters or inputs
  std::string dim;                        // for `split`
  std::string where;                      // opens its errors: "job.yaml:7: "
  Offload what;                           // for `offload`

  bool operator==(const Tactic&) const = default;
};

struct Strategy {
  Mesh mesh;
  int64_t micro_batch_size = 1;  // the bound from which the mesh's number of micro-batches was worked out
  std::vector<Tactic> tactics;   // an earlier one wins a conflict
  // The first block of each virtual stage. They are dealt to the mesh's stages in rotation.
  std::vector<int> first_blocks{0};
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  bool overlap = false;
  bool pipeline_slack = false;  // a stage runs further ahead, so that its transfers have a whole unit to hide under
  AxisSet host_axes;            // a large collective that reaches beyond these runs in two levels
  int host_size = 0;            // unless it is 0, traffic that leaves a host of so many ranks has a stream of its own

  int virtual_stage_of(int block) const;
  int stage_of(int block) const { return virtual_stage_of(block) % mesh.stages; }
  const Tactic* first_tactic(TacticKind kind, int block) const;

  Offload offload_of(int block) const;
  Offload offloaded() const;  // by any block

  bool operator==(const Strategy&) const = default;
};

// Only layers are recomputed.
Recompute recompute_of(const Graph& step, const Strategy& strategy, int block);

}  // namespace redco
