// Finds a disk that is too small for a run before the run has started.
#pragma once

#include "core/runtime/resume.h"

namespace redco {

// Fails if the checkpoints that take turns, or the model, will not fit. If only those of `keep_steps` will not, it
// says so, since they can be moved away in time.
void check_disk_room(const Job& job, const RunStart& start, double step_seconds, const Notify& notify);

}  // namespace redco
