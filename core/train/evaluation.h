// Measures a model on a job's held-out rows, or on all its rows if none is held out.
#pragma once

#include "core/job/job.h"
#include "core/run/metrics_log.h"
#include "core/runtime/runner.h"

namespace redco {

// Is told how many of the rows are done. The evaluation goes on while it returns true.
using EvaluationProgress = std::function<bool(int64_t done, int64_t total)>;

// The first measure is `eval_loss`. There are none if it was cut short.
Measures evaluate_rows(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                       const EvaluationProgress& progress);

// Likewise, outside a run. A task with a reference takes it from the run's folder.
Measures evaluate_model(const LoadedJob& job, const RunForward& run, const EvaluationProgress& progress);

}  // namespace redco
