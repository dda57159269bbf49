// Chooses the plan for a workload: the search proposes, and the compiled programs decide.
#pragma once

#include "core/plan/plan.h"
#include "core/plan/search.h"
#include "core/plan/smaller_steps.h"

namespace redco {

// The chosen plan may be so much slower than the fastest in the space. That is well within the cost model's own error,
// and lets the search stop early and prefer the simpler plan.
constexpr double kTolerance = 1.015;

// The fastest plan that fits and respects the spec's pins and tactics, or if none fits the one that comes nearest.
// For a spec that leaves the number of devices to the planner, `devices` is the most, and `steps` is what its deadline
// is for. A workload that does not train heeds only the pinned data, tensor and pipeline degrees.
Plan choose_plan(const Workload& workload, const JobSpec& spec, const Cluster& cluster, int devices,
                 std::optional<int64_t> steps = {});

enum class Effort : uint8_t {
  best,
  first_fit,  // the first that will do, by a hasty search
};

// Plans for several device counts on one cluster share their probes.
class Planner {
 public:
  // All three outlive this.
  Planner(const Workload& workload, const JobSpec& spec, const Cluster& cluster);

  Plan choose(int devices);
  std::optional<Plan> choose_fitting(int devices, Effort effort, double most_step_seconds = kInfinity);

  // A hopeful guess, from the first plan with one tensor degree that a hasty search would try. It compiles nothing.
  std::optional<double> estimate_step_seconds(int devices, double most_step_seconds = kInfinity);

  // The workload's device-seconds for a step, if the devices did nothing but its arithmetic.
  double least_device_seconds();

  // Whether the pinned degrees can multiply to this.
  bool allows(int devices) const { return spec_.parallel.allows(devices); }

 private:
  std::optional<Plan> search_largest(int devices, const ParallelPins& pins, Effort effort, double most_step_seconds);
  Plan with_room(Plan plan) const;
  Plan best_for_usual_batch(Plan plan);
  SearchSpace space_of(int devices, const ParallelPins& pins, bool mixes_degrees = true) const;
  Strategy with_user_tactics(Strategy strategy) const;

  const Workload& workload_;
  const JobSpec& spec_;
  const Cluster& cluster_;
  bool has_own_tactics_;  // a whole list of them, which leaves nothing to search but the mesh
  double least_share_;    // a mean step takes at least so much of the largest one's time
  CostModel model_;
};

}  // namespace redco
