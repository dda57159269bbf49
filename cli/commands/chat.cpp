// redco chat.
#include <unistd.h>

#include <iostream>

#include "app/inference.h"
#include "app/launch/starter.h"
#include "cli/commands.h"
#include "cli/output/progress.h"
#include "cli/output/terminal.h"
#include "cli/version.h"
#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/train/conversation.h"

namespace redco {
namespace {

void talk(Watchdog& watchdog, const LoadedJob& job, const RunForward& run) {
  const bool is_typed = ::isatty(STDIN_FILENO) == 1;
  Conversation conversation(job, print_note);
  if (is_typed) print_status("Type a line for the model to answer. Ctrl-D ends the talk.");
  std::string line;
  for (int64_t number = 1;; ++number) {
    watchdog.enter(Watchdog::Stage::between_steps, number);  // a person may take any time
    if (is_typed) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return print_result(is_typed ? "\n" : "");
    if (number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (trimmed(line).empty()) continue;
    try {
      if (repair_utf8(line) != line)
        fail_input("standard input:{}: this line is not UTF-8; convert it, as with iconv", number);
      watchdog.enter(Watchdog::Stage::stepping, number);
      conversation.answer(line, run, print_result);
      print_result("\n");
    } catch (const Error& error) {
      if (!is_typed || error.kind() != ErrorKind::bad_input) throw;
      print_error(error.what());
    }
  }
}

}  // namespace

int run_chat(const JobArguments& arguments) {
  const Reporter reporter = terminal_reporter();
  RankCommand command{{"chat"}, arguments, build_name()};
  // Only a rank on this machine can read its terminal.
  if (!detect_rank()) command.arguments.overrides.emplace_back("hosts=null");
  command.prepare = [&](JobSpec spec, const std::optional<GivenRanks>& given) {
    return prepare_chat(std::move(spec), given, reporter);
  };
  command.run = [&](std::string_view payload, const RankSetting& setting) {
    run_inference(payload, setting, std::bind_front(talk, std::ref(setting.watchdog)));
    return 0;
  };
  return run_on_ranks(command, reporter);
}

}  // namespace redco
