#include "core/run/run_folder.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <sstream>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/store/checkpoint_folder.h"
#include "core/store/model_swap.h"
#include "core/store/run_layout.h"

namespace redco {
namespace {

constexpr std::array kRunFileNames{kSpecName,        kPlanName,        kMetricsName,     kSummaryName,
                                   kModelFolderName, kCheckpointsName, kTensorBoardName, kReferenceName,
                                   kCompletionsName, kMlflowName};

// The value of summary.json's first key, which is the number of steps.
int64_t first_number(const std::string& json) { return std::strtoll(json.c_str() + (json.find(':') + 1), nullptr, 10); }

bool holds_anything(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) &&
         (!std::filesystem::is_directory(path, error) || !std::filesystem::is_empty(path, error));
}

std::string read_if_there(const Path& path) { return holds_anything(path) ? read_file(path) : ""; }

// spec.yaml keeps the run's format and digests in opening comments, so that it stays a valid job file. This returns
// the value in "# name: value", or nothing.
std::string comment_in(const std::string& spec_yaml, std::string_view name) {
  const std::string opening = fmt::format("# {}:", name);
  std::istringstream lines(spec_yaml);
  for (std::string line; std::getline(lines, line) && line.starts_with('#');) {
    if (line.starts_with(opening)) return std::string(trimmed(line.substr(opening.size())));
  }
  return "";
}

// `write_file` writes NAME.DIGITS.partial first, and format 1 built its model in model.partial.
bool is_unfinished_run_file(const Path& name) {
  if (name == "model.partial") return true;
  const Path target = name.stem().stem();
  const std::string digits = name.stem().extension();
  return name.extension() == ".partial" && target != kModelFolderName && is_run_file_name(target.string()) &&
         digits.size() > 1 && digits.find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

bool is_mount_point(const Path& path) {
  constexpr uint64_t kMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, which the headers of glibc 2.28 lack
  struct statx status {};
  return ::statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 && (status.stx_attributes & kMountRoot) != 0;
}

void remove_file(const Path& path) {
  std::error_code error;
  std::filesystem::remove(path, error);
  if (error) fail_run("{}: cannot remove it: {}", path.string(), error.message());
}

}  // namespace

// A spec.yaml by itself may be the user's job file.
bool holds_run(const Path& folder) {
  return holds_anything(folder / kSpecName) &&
         (holds_anything(folder / kLockName) || holds_anything(folder / kPlanName));
}

bool is_run_file_name(std::string_view name) {
  return std::ranges::count(kRunFileNames, name) > 0 || name == kOriginName || name == kLockName;
}

void check_output_dir(const JobSpec& spec) {
  const Path& folder = spec.output_dir;
  std::error_code error;
  if (std::filesystem::exists(folder, error) && !std::filesystem::is_directory(folder, error)) {
    fail_input("{}{} is a file; output_dir must be a folder", spec.at("output_dir"), folder.string());
  }
  for (Path nearest : {folder, folder / kCheckpointsName}) {
    while (!std::filesystem::exists(nearest, error) && nearest.has_relative_path()) nearest = nearest.parent_path();
    if (::access(nearest.c_str(), W_OK | X_OK) == 0) continue;
    fail_run("{}cannot write in {}: {}. Make it writable, or set another output_dir.", spec.at("output_dir"),
             nearest.string(), std::strerror(errno));
  }
  if (const Path model = follow_links(folder / kModelFolderName); is_mount_point(model)) {
    fail_input(
        "{}{} is a mount point, so no model can take its place whole. Set output_dir to it, or to another folder.",
        spec.at("output_dir"), model.string());
  }
  if (holds_run(folder)) return;
  // Other files may lie there already, such as a job file or a batch script's log.
  for (const std::string_view name : kRunFileNames) {
    if (!holds_anything(folder / name)) continue;
    fail_input("{}{} holds no run, but has a '{}', which redco never overwrites. Set another output_dir.",
               spec.at("output_dir"), folder.string(), name);
  }
}

EarlierRun read_earlier_run(const Path& folder) {
  const std::string spec_yaml = read_file(folder / kSpecName);
  const int format = std::max(1, std::atoi(comment_in(spec_yaml, "run_format").c_str()));
  if (format > kRunFormat) {
    fail_input("{} holds a run of format {}, and this redco reads up to format {}; use a newer redco", folder.string(),
               format, kRunFormat);
  }
  EarlierRun run{.spec = load_spec(folder / kSpecName, {}),
                 .plan_json = read_if_there(folder / kPlanName),
                 .format = format,
                 .inputs = {comment_in(spec_yaml, "data_digest"), comment_in(spec_yaml, "held_out_digest"),
                            comment_in(spec_yaml, "model_digest"), comment_in(spec_yaml, "guides_digest"),
                            std::atoll(comment_in(spec_yaml, "held_out_after_step").c_str())}};
  const std::string origin = read_if_there(folder / kOriginName);
  run.origin = origin.substr(0, origin.rfind('\n'));
  if (holds_anything(folder / kSummaryName) && holds_anything(folder / kModelFolderName)) {
    run.finished_steps = first_number(read_file(folder / kSummaryName));
  }
  return run;
}

Path set_run_aside(const Path& folder) {
  const std::string stem = (folder / "").parent_path().string();
  for (int number = 1;; ++number) {
    Path aside = fmt::format("{}.{}", stem, number);
    if (std::filesystem::exists(aside)) continue;
    rename_durably(stem, aside);
    return aside;
  }
}

void remove_partial_files(const Path& folder, const Notify& notify) {
  remove_partial_checkpoints(folder);
  const Path model = follow_links(folder / kModelFolderName);
  finish_replacing_model(model, {}, notify);
  remove_abandoned_stagings(model.parent_path());
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (is_unfinished_run_file(entry.path().filename())) std::filesystem::remove_all(entry.path(), ignored);
  }
}

// In this order, a kill at any point leaves a folder that the same command can go on in.
void begin_run(const JobSpec& spec, const RunInputs& inputs, std::string_view plan_json, const Path& origin) {
  const Path& folder = spec.output_dir;
  origin.empty() ? remove_file(folder / kOriginName) : write_file(folder / kOriginName, origin.string() + "\n");
  write_file(folder / kSpecName,
             fmt::format("# run_format: {}\n# data_digest: {}\n# held_out_digest: {}\n# model_digest: {}\n"
                         "# guides_digest: {}\n# held_out_after_step: {}\n{}",
                         kRunFormat, inputs.data_digest, inputs.held_out_digest, inputs.model_digest,
                         inputs.guides_digest, inputs.held_out_after_step, to_yaml(spec)));
  write_file(folder / kPlanName, plan_json);
  remove_file(folder / kSummaryName);
}

void write_summary(const Path& folder, const RunSummary& summary) {
  write_file(folder / kSummaryName, fmt::format(R"({{"steps": {}, "seconds": {}, "peak_bytes": [{}]}})"
                                                "\n",
                                                summary.steps, summary.seconds, fmt::join(summary.peak_bytes, ", ")));
}

}  // namespace redco
