// redco serve.
#include "app/serve.h"

#include "cli/commands.h"
#include "cli/output/progress.h"
#include "cli/output/terminal.h"
#include "cli/version.h"

namespace redco {

int run_serve(const JobArguments& arguments, const Path& socket) {
  const Reporter reporter = terminal_reporter();
  RankCommand command{{"serve", "--socket=" + socket.string()}, arguments, build_name()};
  command.prepare = [&](JobSpec spec, const std::optional<GivenRanks>& given) {
    return prepare_serving(std::move(spec), given, reporter);
  };
  command.run = [&](std::string_view payload, const RankSetting& setting) {
    serve(payload, setting, socket);
    return 0;
  };
  return run_on_ranks(command, reporter);
}

}  // namespace redco
