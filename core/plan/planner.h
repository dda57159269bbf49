// Chooses the plan for a job.
#pragma once

#include "core/plan/plan.h"

namespace redco {

// The fastest plan that fits and respects the spec's pins, or if none fits the one that comes nearest.
Plan choose_plan(const Graph& step, const JobSpec& spec, const Cluster& cluster, int devices);

}  // namespace redco
