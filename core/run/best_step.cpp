#include "core/run/best_step.h"

#include <algorithm>
#include <cmath>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/run/run_folder.h"
#include "core/store/model_swap.h"

namespace redco {
namespace {

std::string held_out_digest(const LoadedJob& job) {
  return job.dataset ? digest_text(digest_of(*job.dataset, Part::held_out)) : "";
}

}  // namespace

std::optional<BestStep> read_best_step(const Path& model_folder) {
  const Path file = model_folder / kBestStepName;
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) return std::nullopt;
  try {
    const nlohmann::json json = parse_sorted_json(read_file(file));
    std::string measure = "eval_loss";
    for (const auto& member : json.items()) {
      if (member.key().starts_with("eval_")) measure = member.key();
    }
    return BestStep{json.at("step"), measure, json.at(measure), json.at("held_out_digest")};
  } catch (const nlohmann::json::exception&) {
    fail_input("{} is damaged. Remove it, and the next evaluation will count as the best so far.", file.string());
  }
}

void write_best_step(const Path& model_folder, const BestStep& best) {
  const nlohmann::json json{{"step", best.step}, {best.measure, best.value}, {"held_out_digest", best.held_out_digest}};
  write_file(model_folder / kBestStepName, dump_json(json) + "\n");
}

std::optional<BestStep> best_so_far(const LoadedJob& job) {
  if (!job.spec.load_best_model_at_end) return std::nullopt;
  const std::optional<BestStep> best = read_best_step(job.spec.output_dir / kModelFolderName);
  if (!best || !job.dataset || best->measure != job.spec.watched_measure()) return std::nullopt;
  const std::string format_1_digest = digest_text(format_1_digest_of(*job.dataset, Part::held_out));
  return best->held_out_digest == held_out_digest(job) || best->held_out_digest == format_1_digest ? best
                                                                                                   : std::nullopt;
}

// As in transformers, the model before its first step is no candidate.
std::optional<BestStep> as_new_best(const LoadedJob& job, int64_t step, const Measures& measures) {
  const auto found = std::ranges::find(measures, job.spec.watched_measure(), &Measures::value_type::first);
  if (!job.spec.load_best_model_at_end || step == 0 || found == measures.end() || !std::isfinite(found->second))
    return std::nullopt;
  const std::optional<BestStep> best = best_so_far(job);
  if (best && !job.spec.is_better(found->second, best->value)) return std::nullopt;
  return BestStep{step, found->first, found->second, held_out_digest(job)};
}

bool has_stalled(const JobSpec& spec) {
  if (!spec.early_stopping_patience) return false;
  std::optional<double> best;
  int64_t misses = 0;
  const int64_t after_step = read_earlier_run(spec.output_dir).inputs.held_out_after_step;
  for (const double value : logged_evaluations(spec.output_dir, spec.watched_measure(), after_step)) {
    const bool is_best = std::isfinite(value) && (!best || spec.is_better(value, *best));
    if (is_best) best = value;
    misses = is_best ? 0 : misses + 1;
  }
  return misses >= *spec.early_stopping_patience;
}

}  // namespace redco
