#include "core/runtime/run_evaluation.h"

#include <cmath>
#include <fstream>

#include "core/runtime/data_place.h"
#include "core/runtime/run_folder.h"

namespace redco {
namespace {

uint64_t held_out_digest(const Job& job) { return job.dataset ? digest_of(*job.dataset, Part::held_out) : 0; }

}  // namespace

bool holds_evaluation(const Path& run, int64_t step) {
  const std::string opening = fmt::format(R"({{"step": {}, "eval_loss")", step);
  std::ifstream lines(run / kMetricsName);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(opening)) return true;
  }
  return false;
}

std::optional<BestStep> best_so_far(const Job& job) {
  if (!job.spec.load_best_model_at_end) return std::nullopt;
  const std::optional<BestStep> best = read_best_step(job.spec.output_dir);
  return best && best->data_digest == held_out_digest(job) ? best : std::nullopt;
}

std::optional<BestStep> as_new_best(const Job& job, int64_t step, double eval_loss) {
  if (!job.spec.load_best_model_at_end || !std::isfinite(eval_loss)) return std::nullopt;
  const std::optional<BestStep> best = best_so_far(job);
  if (best && best->eval_loss <= eval_loss) return std::nullopt;
  return BestStep{step, eval_loss, held_out_digest(job)};
}

}  // namespace redco
