// Shows a download or a run as it goes: a bar on a terminal, and plain lines in a pipe.
#pragma once

#include "app/reporter.h"
#include "core/hub/settings.h"
#include "core/run/run_folder.h"

namespace redco {

// Prints all that it is told.
Reporter terminal_reporter();

// The environment's settings, with notes and progress shown.
HubSettings talking_hub();

// Draws a bar, on a terminal.
void show_evaluating(int64_t done_rows, int64_t rows);
void show_evaluation(int64_t step, const Measures& measures);

// "eval_loss 1.2345", and so on.
std::vector<std::string> describe_measures(const Measures& measures);

class TrainingProgress {
 public:
  TrainingProgress(int64_t steps, int64_t logging_steps, const char* unit)
      : steps_(steps), logging_steps_(logging_steps), unit_(unit) {}

  void show(const StepMetrics& metrics);

 private:
  int64_t steps_;
  int64_t logging_steps_;
  const char* unit_;  // of what a step counts as its tokens
  int64_t shown_steps_ = 0;
  double mean_seconds_ = 0;  // these two are over recent steps
  double mean_tokens_ = 0;
  double seconds_since_drawn_ = 0;
};

}  // namespace redco
