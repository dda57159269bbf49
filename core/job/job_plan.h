// A job's plan, with the memory of all its programs and of what its hosts hold beside them.
#pragma once

#include "core/job/job.h"

namespace redco {

// For training or evaluation, on the devices that the spec has settled.
Plan plan_job(const LoadedJob& job, const Cluster& cluster);

struct PlannedJob {
  LoadedJob job;
  Plan plan;
};

// The job gets its programs here, for fewer rows at a time than its batch size if that is what fits.
PlannedJob plan_prediction(LoadedJob job, const Queries& queries, const Cluster& cluster);
PlannedJob plan_module_prediction(LoadedJob job, int64_t rows, const Cluster& cluster);

// With room for as long a talk as fits, up to max_length or a usual length.
PlannedJob plan_chat(LoadedJob job, const Cluster& cluster);

}  // namespace redco
