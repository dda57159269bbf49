// The files of a run in its `output_dir`.
#pragma once

#include <span>

#include "core/spec/spec.h"

namespace redco {

struct StepMetrics {
  int64_t step = 0;
  float loss = 0;
  float grad_norm = 0;
  double learning_rate = 0;
  double step_seconds = 0;
  double epoch = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
};

struct RunSummary {
  int64_t steps = 0;
  double seconds = 0;
  std::vector<int64_t> peak_bytes;  // for each rank, as measured
};

constexpr std::string_view kModelFolderName = "model";

// A folder that holds any file that a run would write is bad input.
void refuse_earlier_run(const JobSpec& spec);

// Renames a run at `folder`, if there is one, to the first free `folder`.N, and returns that.
std::optional<Path> set_run_aside(const Path& folder);

// Claims the folder, and writes spec.yaml and plan.json.
void begin_run(const JobSpec& spec, std::string_view plan_json);

class MetricsLog {
 public:
  explicit MetricsLog(const Path& folder);
  void append(const StepMetrics& metrics) const;

 private:
  File file_;
};

void write_summary(const Path& folder, const RunSummary& summary);

}  // namespace redco
