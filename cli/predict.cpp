// redco predict.
#include <chrono>

#include "cli/forward.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/runtime/job_plan.h"
#include "core/runtime/prediction.h"

namespace redco {
namespace {

constexpr std::array kShapeSizes{&BatchShape::rows, &BatchShape::length, &BatchShape::target_length, &BatchShape::classes, &BatchShape::beams};

bool is_standard_output(const Path& output) { return output == "-" || output == "/dev/stdout"; }

void check_files(const PredictFiles& files) {
  std::error_code ignored;
  if (std::filesystem::equivalent(files.input, files.output, ignored)) {
    fail_input("--output is the input itself, {}; name another file", files.output.string());
  }
  if (std::filesystem::is_directory(files.output, ignored)) fail_input("--output {} is a folder; name a file", files.output.string());
  const auto status = std::filesystem::status(files.input, ignored);
  if (std::filesystem::is_other(status)) {
    fail_input("--input {} is a pipe or a device, and it has to be read twice; save it as a file", files.input.string());
  }
}

Preparation prepare(const PredictFiles& files, JobSpec spec, const std::optional<GivenRanks>& given) {
  check_files(files);
  choose_model(spec);
  const Cluster cluster = settle_machine(spec, Purpose::prediction, given, print_note);
  Job job = open_job(spec, Purpose::prediction, talking_hub(), print_note);
  const Plan plan = plan_prediction(job, read_queries(job, files.input, print_note), cluster);
  std::vector<std::string> sizes;
  for (const auto size : kShapeSizes) sizes.push_back(std::to_string(job.shape.*size));
  return prepare_forward(spec, job, plan, sizes);
}

// A file's lines so far are in one beside it, which takes its name after the last. A pipe or a device is written to.
void write_predictions(const Job& job, const PredictFiles& files, const RunForward& run) {
  const Queries queries = read_queries(job, files.input, [](const std::string&) {});
  std::error_code ignored;
  const bool is_stream = is_standard_output(files.output) || std::filesystem::is_other(files.output, ignored);
  const Path output = is_stream ? files.output : std::filesystem::weakly_canonical(files.output);
  const Path written = is_stream ? output : Path(output) += ".partial";
  std::optional<File> file;
  if (!is_standard_output(output)) file.emplace(written, File::Mode::create);
  const auto start = std::chrono::steady_clock::now();
  const int64_t total = std::ssize(queries.queries);
  int64_t done = 0;
  predict_queries(job, queries, run, [&](const std::string& line) {
    file ? file->append(line) : print_result(line);
    ++done;
    if (file && status_is_terminal()) draw_bar(static_cast<double>(done) / static_cast<double>(total), fmt::format("record {}/{}", done, total));
  });
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  if (file && !is_stream) {
    file->sync();
    std::filesystem::rename(written, output);
  }
  clear_bar();
  print_status(fmt::format("predicted {} in {}{}", counted(total, "record"), format_duration(took.count()),
                           file ? "; they are in " + files.output.string() : ""));
}

int run_rank(const PredictFiles& files, const std::string& packed, const RankSetting& setting) {
  const std::vector<std::string> orders = unpack_parts(packed);
  Job job = open_ordered_job(orders, Purpose::prediction, setting.world);
  BatchShape shape;
  auto part = orders.end() - kShapeSizes.size();
  for (const auto size : kShapeSizes) shape.*size = std::stoll(*part++);
  shape_prediction(job, shape);
  run_forward(job, orders, setting, [&](const RunForward& run) { write_predictions(job, files, run); });
  return 0;
}

}  // namespace

int run_predict(const JobArguments& arguments, const PredictFiles& files) {
  const RankCommand command{{"predict", "--input=" + files.input.string(), "--output=" + files.output.string()},
                            arguments,
                            std::bind_front(prepare, files),
                            std::bind_front(run_rank, files)};
  if (const std::optional<RankIdentity> identity = detect_rank()) return join_ranks(*identity, command);
  return start_ranks(load_spec(arguments.file, arguments.overrides), command);
}

}  // namespace redco
