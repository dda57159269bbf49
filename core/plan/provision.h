// Finds the fewest devices on which a job fits and meets its deadline.
#pragma once

#include "core/plan/planner.h"

namespace redco {

// `cluster` describes `most_devices` devices. CPU ranks share one machine, so fewer of them each get more of it.
Cluster cluster_for_fewer(Cluster cluster, int most_devices, int devices, const JobSpec& spec);

// The smallest count from `least_devices` to `most_devices`, if there is one. Beyond two hosts it takes whole ones.
std::optional<Plan> find_fewest(const Graph& step, const JobSpec& spec, const Cluster& cluster, int least_devices,
                                int most_devices, double most_step_seconds, Effort effort);

// The same, with offers of larger counts. If no count fits, this is the nearest plan for the largest.
// A deadline that cannot be met is an error.
Plan provision(const Graph& step, const JobSpec& spec, const Cluster& cluster, int most_devices,
               std::optional<int64_t> steps);

}  // namespace redco
