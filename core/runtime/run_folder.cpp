#include "core/runtime/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>

#include "core/base/error.h"

namespace redco {
namespace {

constexpr std::string_view kSpecName = "spec.yaml";

// JSON has no words for infinity and NaN.
template <typename Number>
std::string json_number(Number value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

bool holds_anything(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) &&
         (!std::filesystem::is_directory(path, error) || !std::filesystem::is_empty(path, error));
}

[[noreturn]] void refuse_folder(const JobSpec& spec) {
  fail_input("{}{} already holds {}, which redco never overwrites. Set another output_dir, or add --restart to rename it.",
             spec.at("output_dir"), spec.output_dir.string(),
             std::filesystem::exists(spec.output_dir / kSpecName) ? "a run" : "files");
}

}  // namespace

void refuse_earlier_run(const JobSpec& spec) {
  std::error_code error;
  if (std::filesystem::exists(spec.output_dir, error) && !std::filesystem::is_directory(spec.output_dir, error)) {
    fail_input("{}{} is a file; output_dir must be a folder", spec.at("output_dir"), spec.output_dir.string());
  }
  // A job file or a batch script's log may lie there already.
  for (const std::string_view name : {kSpecName, kModelFolderName, {"plan.json"}, {"metrics.jsonl"}, {"summary.json"}}) {
    if (holds_anything(spec.output_dir / name)) refuse_folder(spec);
  }
}

std::optional<Path> set_run_aside(const Path& folder) {
  if (!holds_anything(folder / kSpecName)) return std::nullopt;
  const std::string stem = (folder / "").parent_path().string();
  for (int number = 1;; ++number) {
    const Path aside = fmt::format("{}.{}", stem, number);
    if (std::filesystem::exists(aside)) continue;
    std::error_code error;
    std::filesystem::rename(stem, aside, error);
    if (error) fail_run("cannot rename {} to {}: {}", stem, aside.string(), error.message());
    return aside;
  }
}

void begin_run(const JobSpec& spec, std::string_view plan_json) {
  refuse_earlier_run(spec);
  make_folder(spec.output_dir);
  // Of two jobs that start together, only one can create this.
  const Path spec_file = spec.output_dir / kSpecName;
  const int claim = open(spec_file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (claim < 0 && errno == EEXIST) refuse_folder(spec);
  if (claim < 0) fail_run("cannot write {}: {}", spec_file.string(), std::strerror(errno));
  close(claim);
  write_file(spec_file, to_yaml(spec));
  write_file(spec.output_dir / "plan.json", plan_json);
}

MetricsLog::MetricsLog(const Path& folder) : file_(folder / "metrics.jsonl", File::Mode::create) {}

void MetricsLog::append(const StepMetrics& metrics) const {
  file_.append(fmt::format(R"({{"step": {}, "loss": {}, "grad_norm": {}, "learning_rate": {}, "step_seconds": {}, )"
                           R"("epoch": {}, "tokens": {}, "trained_tokens": {}}})"
                           "\n",
                           metrics.step, json_number(metrics.loss), json_number(metrics.grad_norm), metrics.learning_rate,
                           metrics.step_seconds, metrics.epoch, metrics.tokens, metrics.trained_tokens));
}

void write_summary(const Path& folder, const RunSummary& summary) {
  write_file(folder / "summary.json", fmt::format(R"({{"steps": {}, "seconds": {}, "peak_bytes": [{}]}})"
                                                  "\n",
                                                  summary.steps, summary.seconds, fmt::join(summary.peak_bytes, ", ")));
}

}  // namespace redco
