// What the ranks of a job that runs a model are sent, once, and how each takes it up.
#pragma once

#include "app/ranks.h"

namespace redco {

// As much of a plan as a rank needs.
struct RankPlan {
  std::string json;  // each rank compiles its own programs from the strategy in this
  std::vector<StepShape> steps;
  int64_t snapshot_bytes = 0;  // of host memory, set aside for saving
};

struct JobPayload {
  ResolvedJob job;
  RankPlan plan;
  std::string lock_token;  // these two are for training
  Path origin;             // the checkpoint of --resume-from, or empty
};

RankPlan rank_plan_of(const LoadedJob& job, const Plan& plan, int64_t snapshot_bytes = 0);

// Each undoes the other.
std::string to_bytes(const JobPayload& payload);
JobPayload payload_from(std::string_view bytes);

// All ranks call this together. Each host opens its own copy of the model and the data, so it checks that they agree.
LoadedJob load_sent_job(const JobPayload& payload, World& world);

}  // namespace redco
