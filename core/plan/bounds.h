// What whole sets of plans cost at least, without compiling them. The search discards a plan only on the word of these
// bounds.
#pragma once

#include "core/plan/assign.h"
#include "core/plan/block_costs.h"

namespace redco {

// Of the step of the fastest plan that fits, among some.
struct Forecast {
  double least_seconds = 0;
  double expected_seconds = 0;  // only orders the search
};

// For the plans of a sketch, with no further probe.
Forecast forecast_from_work(const CostModel& model, const Outline& sketch, const MeshWork& work);

// A sketch that may offload has the bounds of its twin that may not, which would double every search. So where the
// states have room, the search adds this to its forecast: the least that it takes to fetch the training state, as a
// pinned plan must.
double offload_toll_seconds(const CostModel& model, const Outline& sketch);

// How much longer than its sketch's an outline's step is expected to be, for its schedule alone.
double bubble_against_sketch(const Outline& outline);

// What stages are expected to lose beyond their bounds, in waiting for each other to send and receive.
double expected_stall_seconds(const OutlineCosts& costs);

// For all the plans that take their options from `costs`. Infinite if none can fit.
Forecast forecast_plans(const OutlineCosts& costs);

// How full the devices or the hosts are at least, under the leanest of those plans.
double least_fullness(const OutlineCosts& costs);

// The estimate that adds up over blocks, with the devices' memory as its limits. Its options are those of `costs`.
AssignmentProblem estimate_problem(const OutlineCosts& costs);

// Whether the hosts can hold what is offloaded, if `rank_bytes` is the sum over the blocks of WeightBytes::host.
bool hosts_have_room(const OutlineCosts& costs, int64_t rank_bytes);

}  // namespace redco
