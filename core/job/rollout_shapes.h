// The sizes of the programs of a job that trains on its own answers.
#pragma once

#include "core/job/job.h"

namespace redco {

// `job.data.shape` comes as that of a batch of prompts. For training it leaves as that of their answers.
WorkloadShapes rollout_shapes(LoadedJob& job, const RowSource& prompts, bool trains);

}  // namespace redco
