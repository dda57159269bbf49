// With load_best_model_at_end, a run's model is that of its best step, and a file in it says which.
#pragma once

#include "core/job/job.h"
#include "core/run/metrics_log.h"

namespace redco {

struct BestStep {
  int64_t step = 0;
  std::string measure;
  double value = 0;
  std::string
      held_out_digest;  // of the rows that gave that value; text, since some readers of JSON round large numbers
};

std::optional<BestStep> read_best_step(const Path& model_folder);
void write_best_step(const Path& model_folder, const BestStep& best);

// The two below return nothing unless the job has load_best_model_at_end.

// The step whose model the run's folder holds, if it was measured on the rows that the job now holds out.
std::optional<BestStep> best_so_far(const LoadedJob& job);

// This step, if its loss is lower than that of the best so far.
std::optional<BestStep> as_new_best(const LoadedJob& job, int64_t step, const Measures& measures);

// Whether the evaluations in the run's log have used up early_stopping_patience.
bool has_stalled(const JobSpec& spec);

}  // namespace redco
