#include "cli/output/progress.h"

#include <cmath>

#include "cli/output/data_progress.h"
#include "cli/output/report.h"
#include "cli/output/terminal.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace redco {
namespace {

void show_download(const std::string& file, int64_t done_bytes, int64_t total_bytes) {
  if (done_bytes == total_bytes) {
    print_status(fmt::format("downloaded {} ({})", file, format_bytes(total_bytes)));
  } else if (status_is_terminal()) {
    draw_bar(static_cast<double>(done_bytes) / static_cast<double>(total_bytes),
             fmt::format("{}  {} of {}", file, format_bytes(done_bytes), format_bytes(total_bytes)));
  }
}

}  // namespace

Reporter terminal_reporter() {
  return {print_note, print_status, print_error, show_download, talking_preparation(), refuse_plan};
}

HubSettings talking_hub() { return terminal_reporter().io().hub; }

void show_evaluating(int64_t done_rows, int64_t rows) {
  if (!status_is_terminal()) return;
  draw_bar(static_cast<double>(done_rows) / static_cast<double>(rows),
           fmt::format("evaluating, row {}/{}", done_rows + 1, rows));
}

std::vector<std::string> describe_measures(const Measures& measures) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : measures) parts.push_back(fmt::format("{} {:.4f}", name, value));
  return parts;
}

void show_evaluation(int64_t step, const Measures& measures) {
  clear_bar();
  print_status(fmt::format("step {}  {}", step, join(describe_measures(measures), "  ")));
}

void TrainingProgress::show(const StepMetrics& metrics) {
  constexpr double kRedrawSeconds = 0.1;
  // The first step also pays for touching memory, so it is forgotten at once.
  const double weight = ++shown_steps_ <= 2 ? 1 : 1 / std::min(20.0, static_cast<double>(shown_steps_ - 1));
  mean_seconds_ = std::lerp(mean_seconds_, metrics.step_seconds, weight);
  mean_tokens_ = std::lerp(mean_tokens_, static_cast<double>(metrics.tokens), weight);
  seconds_since_drawn_ += metrics.step_seconds;

  const bool is_last = metrics.step == steps_;
  // The loss of a step that trains on its own answers says little.
  const bool has_reward = !metrics.others.empty() && metrics.others[0].first == "reward";
  const std::string text = fmt::format(
      "step {}/{}  {} {:.4f}  {} {}/s{}", metrics.step, steps_, has_reward ? "reward" : "loss",
      has_reward ? metrics.others[0].second : metrics.loss, format_count(std::llround(mean_tokens_ / mean_seconds_)),
      unit_,
      is_last ? "" : "  " + format_duration(mean_seconds_ * static_cast<double>(steps_ - metrics.step)) + " left");
  if (!std::isfinite(metrics.grad_norm)) {
    print_note(fmt::format("step {} changed nothing, because its gradient was not finite", metrics.step));
  }
  if (is_last || (!status_is_terminal() && metrics.step % logging_steps_ == 0)) {
    print_status(text);
  } else if (status_is_terminal() && (shown_steps_ == 1 || seconds_since_drawn_ >= kRedrawSeconds)) {
    draw_bar(static_cast<double>(metrics.step) / static_cast<double>(steps_), text);
    seconds_since_drawn_ = 0;
  }
}

}  // namespace redco
