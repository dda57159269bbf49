// redco predict.
#include <chrono>

#include "app/inference.h"
#include "app/outputs.h"
#include "cli/commands.h"
#include "cli/output/progress.h"
#include "cli/output/terminal.h"
#include "cli/version.h"
#include "core/base/output.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/job/module_job.h"
#include "core/train/module_steps.h"
#include "core/train/prediction.h"

namespace redco {
namespace {

void check_input(const PredictFiles& files) {
  std::error_code ignored;
  const auto status = std::filesystem::status(files.input, ignored);
  if (std::filesystem::is_other(status)) {
    fail_input("--input {} is a pipe or a device, and it has to be read twice; save it as a file",
               files.input.string());
  }
}

void write_predictions(const PredictFiles& files, const LoadedJob& job, const RunForward& run) {
  LoadedJob opened = job.model.module != nullptr ? job : LoadedJob{};
  const RowSource rows = job.model.module != nullptr
                             ? open_module_queries(opened, files.input, {hub_settings_from_environment()})
                             : RowSource{};
  if (rows.count > 0 && files.output.extension() == ".safetensors") {
    write_safetensors(files.output, predict_all_rows(job, rows, run));
    return print_status(fmt::format("predicted {}; they are in {}", counted(rows.count, "row"), files.output.string()));
  }
  const Queries queries = rows.count > 0 ? Queries{} : read_queries(job, files.input, ignore_note);
  const bool is_printed = is_standard_output(files.output);
  OutputFile writer(files.output);
  const auto start = std::chrono::steady_clock::now();
  const int64_t total = rows.count + std::ssize(queries.queries);
  int64_t done = 0;
  const auto write = [&](const std::string& line) {
    is_printed ? print_result(line) : writer.write(line);
    ++done;
    if (!is_printed && status_is_terminal())
      draw_bar(static_cast<double>(done) / static_cast<double>(total), fmt::format("record {}/{}", done, total));
  };
  if (rows.count == 0) {
    predict_queries(job, queries, run, write);
  } else {
    int64_t index = 0;
    predict_module(job, rows, run, [&](const Arrays& batch) {
      for (int64_t row = 0; row < batch.begin()->second.sizes[0]; ++row)
        write(row_as_json(batch, row, rows.at(index++)) + "\n");
    });
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  writer.finish();
  clear_bar();
  print_status(fmt::format("predicted {} in {}{}", counted(total, "record"), format_duration(took.count()),
                           is_printed ? "" : "; they are in " + files.output.string()));
}

}  // namespace

int run_predict(const JobArguments& arguments, const PredictFiles& files) {
  const Reporter reporter = terminal_reporter();
  RankCommand command{
      {"predict", "--input=" + files.input.string(), "--output=" + files.output.string()}, arguments, build_name()};
  command.prepare = [&](JobSpec spec, const std::optional<GivenRanks>& given) {
    check_input(files);
    if (spec.model.is_module() &&
        std::ranges::count(std::array{".npz", ".npy", ".csv", ".pt"}, files.output.extension().string()) > 0)
      fail_input("--output {}: a module's predictions are saved as .jsonl or .safetensors; name one of those",
                 files.output.string());
    check_outputs({files.output}, spec, {arguments.file.value_or(""), files.input});
    return prepare_prediction(std::move(spec), files.input, given, reporter);
  };
  command.run = [&](std::string_view payload, const RankSetting& setting) {
    run_inference(payload, setting, std::bind_front(write_predictions, files), files.input);
    return 0;
  };
  return run_on_ranks(command, reporter);
}

}  // namespace redco
