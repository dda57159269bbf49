// The numbers that a run logs as it goes: lines of metrics.jsonl, and the same as TensorBoard's curves.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "core/run/event_file.h"
#include "core/store/run_layout.h"

namespace redco {

// With names such as "eval_loss" that need no escapes in JSON.
using Measures = std::vector<std::pair<std::string, double>>;

struct StepMetrics {
  int64_t step = 0;
  float loss = 0;
  float grad_norm = 0;
  double learning_rate = 0;
  double step_seconds = 0;
  double epoch = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  Measures others;                       // those that only some jobs have
  std::vector<std::string> completions;  // JSON objects
};

std::string to_json(const Measures& measures);

// Whether the log in a run's folder has this step's evaluation.
bool holds_evaluation(const Path& folder, int64_t step);

// A measure's values in the evaluations that followed a step later than `after_step`. One that was not finite is a NaN.
std::vector<double> logged_evaluations(const Path& folder, std::string_view measure, int64_t after_step);

class MetricsLog {
 public:
  // Drops the lines that follow those of `last_step`.
  MetricsLog(const Path& folder, int64_t last_step, bool has_curves = true);
  void append(const StepMetrics& metrics) const;
  void append(int64_t step, const Measures& evaluation) const;

 private:
  Path completions_;  // made with its first line
  File lines_;
  std::optional<EventFile> events_;
};

}  // namespace redco
