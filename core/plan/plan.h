// A strategy with what it will cost, read from the very programs that it compiles to.
#pragma once

#include "core/cost/cluster.h"
#include "core/plan/footprint.h"
#include "core/plan/parallel.h"
#include "core/plan/timeline.h"
#include "core/workload/workload.h"

namespace redco {

// One kind of collective, or of messages, over a step.
struct Traffic {
  std::string kind;
  int64_t count = 0;
  int64_t bytes = 0;

  bool operator==(const Traffic&) const = default;
};

struct Alternative {
  Parallel parallel;
  double step_seconds = 0;
  int64_t peak_bytes = 0;
  bool fits = false;
};

// What a number of devices would give.
struct Offer {
  int devices = 1;
  double step_seconds = 0;
};

// The ways in which a GPU runs a plan's attention.
struct AttentionPaths {
  bool has_cudnn = false;
  bool has_flash = false;
  std::string_view reason_to_tile;  // the first, if any of it is tiled
  double packing_slowdown = 1;      // if what cuDNN runs were packed, and so ran on our own kernels

  void add(const Program& program, const Cluster& cluster);
  std::string describe() const;  // empty on the CPU
};

struct ProgramCost {
  double seconds = 0;
  double traffic_seconds = 0;
  double exposed_seconds = 0;
  double flops = 0;
  std::vector<int64_t> arena_bytes;  // for each rank, if it were alone
};

struct Plan {
  Cluster cluster;
  CompiledStep step;
  Parallel parallel;
  std::vector<Footprint> footprints;  // for each rank
  std::vector<Traffic> traffic;       // rank 0's
  AttentionPaths attention;
  double step_seconds = 0;
  double traffic_seconds = 0;         // in all, on the busiest stage
  double exposed_seconds = 0;         // of that, what the step would save if traffic took no time
  double model_flops = 0;             // of one step, without what is recomputed or padded
  std::vector<StepShape> steps;       // if it trains. The times above are their mean, and `step` is the first
  std::vector<ProgramCost> programs;  // for each graph; one that never counts has no time
  double padding_share = 0;           // of a mean step's places for tokens
  int64_t instructions = 0;           // in the programs that were compiled for it
  // If it was searched for: no plan in the space that fits has a shorter step. See kTolerance.
  std::optional<double> least_step_seconds;
  std::vector<Alternative> alternatives;
  std::vector<Offer> device_counts;      // if the planner chose their number
  std::optional<Offer> faster_on_fewer;  // otherwise, in a dry run

  // Sets the times and the FLOPs, from how often each program runs.
  void weigh_programs(std::span<const double> runs);

  int devices() const { return step.strategy.mesh.devices(); }
  int64_t peak_bytes() const;
  int64_t peak_host_bytes() const;  // of the fullest host's GPU ranks together
  double fullness() const;          // of the devices or the hosts, whichever are fuller
  bool fits() const { return fullness() <= 1; }
};

inline bool trains(const Workload& workload) { return workload.graphs.front().name.kind == ProgramKind::step; }

// For one graph alone.
Plan price(const Graph& step, Strategy strategy, const Cluster& cluster);

// Gives a plan for the workload's main graph the memory of all its graphs together, and times that count each as often
// as it runs.
void add_later_graphs(Plan& plan, const Workload& workload);

// Of the first rank of each stage.
Timeline simulate_timeline(const Plan& plan);

std::vector<Traffic> traffic_of(const Program& program);

double model_flops_utilization(const Plan& plan, DType precision);

struct RunSize {
  double tokens_per_step = 0;  // without padding
  std::optional<int64_t> steps;
  bool is_estimated = false;  // from a sample of the data
};

}  // namespace redco
