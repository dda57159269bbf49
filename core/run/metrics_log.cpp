#include "core/run/metrics_log.h"

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {
namespace {

constexpr std::string_view kLineStart = R"({"step": )";

// JSON has no words for infinity and NaN.
template <typename Number>
std::string json_member(std::string_view name, Number value) {
  return fmt::format(R"("{}": {})", name, std::isfinite(value) ? fmt::format("{}", value) : "null");
}

// One line of the log, in both of its forms.
class Entry {
 public:
  Entry(int64_t step, std::string_view section) : section_(section), json_(fmt::format("{}{}", kLineStart, step)) {}

  // As in transformers' Trainer, "eval_loss" has the tag "eval/loss".
  template <typename Number>
  void add(std::string_view name, Number value) {
    json_ += ", " + json_member(name, value);
    if (name.starts_with(section_ + '_')) name.remove_prefix(section_.size() + 1);
    scalars_.push_back({fmt::format("{}/{}", section_, name), static_cast<double>(value)});
  }

  std::string line() const { return json_ + "}\n"; }
  std::span<const EventFile::Scalar> scalars() const { return scalars_; }

 private:
  std::string section_;
  std::string json_;
  std::vector<EventFile::Scalar> scalars_;
};

File open_lines(const Path& path, int64_t last_step) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {path, File::Mode::create};
  File file(path, File::Mode::update);
  std::ifstream lines(path);
  int64_t kept_bytes = 0;
  // A line that runs into the end of the file was cut off.
  for (std::string line; std::getline(lines, line).good() && line.starts_with(kLineStart) &&
                         std::strtoll(&line[kLineStart.size()], nullptr, 10) <= last_step;) {
    kept_bytes += std::ssize(line) + 1;
  }
  if (lines.bad() || !lines.is_open() || ::ftruncate(file.descriptor(), kept_bytes) != 0) {
    fail_run("{}: cannot cut it back to step {}: {}", path.string(), last_step, std::strerror(errno));
  }
  return file;
}

}  // namespace

std::string to_json(const Measures& measures) {
  std::vector<std::string> members;
  for (const auto& [name, value] : measures) members.push_back(json_member(name, value));
  return "{" + join(members, ", ") + "}";
}

bool holds_evaluation(const Path& folder, int64_t step) {
  const std::string opening = fmt::format(R"({}{}, "eval_loss")", kLineStart, step);
  std::ifstream lines(folder / kMetricsName);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(opening)) return true;
  }
  return false;
}

std::vector<double> logged_evaluations(const Path& folder, std::string_view measure, int64_t after_step) {
  const std::string opening = fmt::format(R"(, "{}": )", measure);
  std::vector<double> values;
  std::ifstream lines(folder / kMetricsName);
  for (std::string line; std::getline(lines, line);) {
    const size_t at = line.find(opening);
    if (at == kNowhere || std::strtoll(&line[kLineStart.size()], nullptr, 10) <= after_step) continue;
    const char* number = &line[at + opening.size()];
    values.push_back(*number == 'n' ? NAN : std::strtod(number, nullptr));
  }
  return values;
}

MetricsLog::MetricsLog(const Path& folder, int64_t last_step, bool has_curves)
    : completions_(folder / kCompletionsName), lines_(open_lines(folder / kMetricsName, last_step)) {
  if (has_curves) events_.emplace(folder / kTensorBoardName, last_step);
  if (is_there(completions_)) open_lines(completions_, last_step);
}

void MetricsLog::append(const StepMetrics& metrics) const {
  Entry entry(metrics.step, "train");
  entry.add("loss", metrics.loss);
  entry.add("grad_norm", metrics.grad_norm);
  entry.add("learning_rate", metrics.learning_rate);
  entry.add("step_seconds", metrics.step_seconds);
  entry.add("epoch", metrics.epoch);
  entry.add("tokens", metrics.tokens);
  entry.add("trained_tokens", metrics.trained_tokens);
  for (const auto& [name, value] : metrics.others) entry.add(name, static_cast<float>(value));
  lines_.append(entry.line());
  if (events_) events_->append(metrics.step, entry.scalars());
  for (const std::string& json : metrics.completions) {
    File(completions_, is_there(completions_) ? File::Mode::update : File::Mode::create)
        .append(fmt::format("{}{}, {}\n", kLineStart, metrics.step, json.substr(1)));
  }
}

void MetricsLog::append(int64_t step, const Measures& evaluation) const {
  Entry entry(step, "eval");
  for (const auto& [name, value] : evaluation) entry.add(name, value);
  lines_.append(entry.line());
  if (events_) events_->append(step, entry.scalars());
}

}  // namespace redco
