// Turns a plan for the largest batch into one for all of a run's batches.
#pragma once

#include "core/plan/shape_choice.h"

namespace redco {

// The work of a mean batch as a share of the largest one's, or 1 if the batches do not differ.
double usual_share_of_largest(const Workload& workload);

// `plan` has the workload's own graphs. It gains the smaller steps that pay, and fits if it did before.
Plan with_smaller_steps(const Plan& plan, const Workload& workload, size_t most_steps = kMostSmallerSteps);

// The same plan with the micro-batch that suits the smaller steps best, since they have only its room.
Plan with_room_for_smaller_steps(Plan plan, const Workload& workload);

// With the memory of all the graphs together, and the times of a mean step.
Plan price(const Workload& workload, Strategy strategy, const Cluster& cluster);

}  // namespace redco
