// The frozen models that guide a job: its teacher, or its reward models.
#pragma once

#include "core/job/job_model.h"

namespace redco {

// Refuses one that does not suit the job, and writes what it settles into the job's spec.
std::vector<JobModel> open_guides(JobModel& job, const HubSettings& hub);

}  // namespace redco
