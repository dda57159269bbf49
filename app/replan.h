// What happens when a GPU has less room than the plan counted on: the ranks find out together, and plan again.
#pragma once

#include "app/hardware.h"
#include "app/payload.h"
#include "core/runtime/rank.h"

namespace redco {

struct NewPlan {
  RankPlan plan;
  std::vector<PredictionShape> prediction_shapes;  // `redco predict` may take fewer rows at a time
};

// Runs on rank 0, and throws if no plan fits that hardware.
using PlanAgain = std::function<NewPlan(LoadedJob job, const Cluster& cluster)>;

// It must have done nothing that lasts by the time that its programs are admitted (see `Rank::admit`).
using RankWork = std::function<void(const LoadedJob& job, const RankPlan& plan, const Strategy& strategy,
                                    Hardware& hardware, const Rank& rank)>;

// All ranks call this together. It opens their hardware and calls `work`. If a GPU then lacks the room, it starts over
// with a plan for what is free, a few times at most.
void run_with_replanning(LoadedJob job, RankPlan plan, const RankSetting& setting, const PlanAgain& plan_again,
                         const RankWork& work);

}  // namespace redco
