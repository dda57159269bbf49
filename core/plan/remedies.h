// What would make a job fit.
#pragma once

#include "core/models/model.h"
#include "core/plan/plan.h"
#include "core/tasks/batch.h"

namespace redco {

constexpr int64_t kShortestRemedy = 64;  // of max_length

struct Remedy {
  std::string change;  // as it is written in a job: "devices: 4"
  int64_t peak_bytes = 0;
  std::optional<int64_t> max_length;   // if that is the change
  std::optional<double> step_seconds;  // of the largest step, if the change is to the numbers
};

// Single changes, each the smallest of its kind, and each checked by compiling a plan that fits.
std::vector<Remedy> find_remedies(const Model& model, BatchShape shape, const Workload& workload, const JobSpec& spec,
                                  const Plan& nearest);

// The changes to the numbers that would make an offloaded job clearly faster.
std::vector<Remedy> find_savings(const Model& model, BatchShape shape, const Workload& workload, const JobSpec& spec,
                                 const Plan& plan);

}  // namespace redco
