// What a run's folder says of its evaluations so far.
#pragma once

#include "core/runtime/evaluation.h"
#include "core/runtime/saved_model.h"

namespace redco {

bool holds_evaluation(const Path& run, int64_t step);

// These two give nothing unless the job has load_best_model_at_end.

// The step whose model the run's folder holds, if it was measured on the rows that the job now holds out.
std::optional<BestStep> best_so_far(const Job& job);
std::optional<BestStep> as_new_best(const Job& job, int64_t step, double eval_loss);

}  // namespace redco
