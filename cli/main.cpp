// Starts the command, and turns errors into messages and exit codes.
#include <csignal>

#include "app/launch/rank.h"
#include "backends/cpu/openmp_settings.h"
#include "cli/command_line.h"
#include "cli/output/terminal.h"
#include "cli/version.h"

namespace redco {
namespace {

int run(int argc, char** argv) {
  const CommandLine line = read_command_line(argc, argv, version_text());
  if (line.asks_for_help) {
    print_result(line.help);
    return 0;
  }
  if (line.command.empty()) {
    print_status(line.help);
    return static_cast<int>(ErrorKind::bad_input);
  }

  settle_openmp(argv);
  if (line.command == "doctor") return run_doctor();
  if (line.command == "data") return run_data(line.job, line.data);
  if (line.command == "export") return run_export(line.input, line.output, line.exporting);
  if (line.command == "plan" || line.is_dry_run) return run_plan(line.job, line.plan, line.start);
  if (line.command == "eval") return run_eval(line.job, line.json);
  if (line.command == "predict") return run_predict(line.job, {line.input, line.output});
  if (line.command == "chat") return run_chat(line.job);
  if (line.command == "serve") return run_serve(line.job, line.input);
  if (line.command == "profile") return run_profile(line.job, line.output);
  return run_train(line.job, line.start);
}

}  // namespace
}  // namespace redco

int main(int argc, char** argv) {
  using namespace redco;
  // A write beyond the limit on a file's size then fails with a message, and does not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(argc, argv);
  } catch (const Error& error) {
    fail_rank(error, print_error);
  } catch (const std::bad_alloc&) {
    fail_rank(Error(ErrorKind::run_failed, "this host is out of memory"), print_error);
  } catch (const std::exception& error) {
    fail_rank(Error(ErrorKind::run_failed, error.what()), print_error);
  }
}
