// The order in which each pipeline stage runs its units, and when values cross between stages.
#pragma once

#include <span>

#include "core/schedule/agenda.h"

namespace redco {

struct UnitRun {
  int unit = 0;
  int micro_batch = 0;  // the last one, for the update
};

// Either runs one task, or sends and receives together what several have left.
struct Slot {
  bool transfers = false;
  std::vector<UnitRun> tasks;
  bool leaves_traffic = false;  // for the next task to hide, as transfers always do
};

// Steps that run `repeats` times, each time `period` micro-batches further on.
struct Stretch {
  std::vector<Slot> steps;
  int repeats = 1;
  int period = 0;
};

// The order of one stage's forward, backward and weights units that defines a schedule.
std::vector<UnitRun> pipeline_order(const Agenda& agenda, PipelineSchedule schedule, int stages, int micro_batches,
                                    int stage, bool has_slack = false);

// All stages place their transfers by one clock, so none deadlocks even if each blocks until its peer arrives. Units
// are counted from the start of the sweep.
std::vector<Slot> slots_of_stage(const ShardedGraph& sharded, const Agenda& agenda, PipelineSchedule schedule,
                                 int stage, bool has_slack = false, int sweep = 0);

// Rolls the steady states up, so that a program's length does not grow with the number of micro-batches.
// `micro_batch_rows` has the size of each micro-batch. A period is a multiple of `granule`, and longer than any
// micro-batch's life.
std::vector<Stretch> roll_up(const std::vector<Slot>& steps, std::span<const int64_t> micro_batch_rows, int granule);

}  // namespace redco
