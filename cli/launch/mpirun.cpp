#include "cli/launch/mpirun.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "backends/mpi/settings.h"
#include "core/base/error.h"

namespace redco {
namespace {

// What mpirun says after any rank's failure, and which adds nothing to ours.
bool is_banner(const std::string& notice) {
  constexpr std::array kPhrases{"terminated normally, but", "detected that one or more processes exited",
                                "noticed that process rank", "MPI_ABORT was invoked"};
  return std::ranges::any_of(kPhrases, [&](const char* phrase) { return notice.find(phrase) != std::string::npos; });
}

// The first notice that is no banner, indented. Rows of dashes stand between notices.
std::string first_notice(const std::string& log) {
  std::string notice;
  std::istringstream lines(log + "\n-----");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("-----")) {
      if (!notice.empty() && !is_banner(notice)) return notice;
      notice.clear();
    } else if (!line.empty()) {
      notice += "\n  " + line;
    }
  }
  return "";
}

std::string signal_name(int signal) { return fmt::format("signal {} ({})", signal, ::strsignal(signal)); }

}  // namespace

std::vector<std::string> mpirun_command(int count, std::span<const std::string> arguments) {
  if (std::ranges::count(arguments, ":") > 0) fail_input("mpirun cannot pass on the argument ':'; write ./: instead");
  std::vector<std::string> command{::access(REDCO_MPIRUN, X_OK) == 0 ? REDCO_MPIRUN : "mpirun",
                                   "--allow-run-as-root",
                                   "--oversubscribe",
                                   "--bind-to",
                                   "none",
                                   "-n",
                                   std::to_string(count),
                                   std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

void prepare_for_mpirun(const Path& folder) {
  suggest_one_host_settings();
  for (const char* name : {"orte_tmpdir_base", "btl_vader_backing_directory", "osc_sm_backing_directory"}) {
    suggest_mpi_setting(name, folder);
  }
  // Inside a batch job, mpirun would spread the ranks over the job's hosts.
  suggest_mpi_setting("ras", "^slurm,gridengine,tm,lsf");
  // It would pause twice, for a second, before it reports a rank's death.
  suggest_mpi_setting("odls_base_sigkill_timeout", "0");
  // A rank that crashes would print MPI's own report.
  suggest_mpi_setting("opal_signal", "");
  // The other stores take several megabytes of /dev/shm, which is small in a container.
  ::setenv("PMIX_MCA_gds", "hash", 0);
}

std::string explain_failure(std::optional<int> status, const std::string& log, std::optional<int> lost_rank) {
  if (status && WIFSIGNALED(*status)) return "mpirun was killed by " + signal_name(WTERMSIG(*status));
  const int code = WEXITSTATUS(status.value_or(0));
  const std::string who = lost_rank ? fmt::format("rank {}", *lost_rank) : "a rank";
  // mpirun exits as a shell would after the first rank that failed.
  if (const int signal = code - 128; signal > 0 && signal < NSIG) {
    return fmt::format("{} was killed by {}{}", who, signal_name(signal),
                       signal == SIGKILL ? "; if memory ran out, set a lower memory_per_device" : "");
  }
  std::string cause = lost_rank ? who + " ended unexpectedly" : "mpirun failed";
  if (code != 0) cause += fmt::format(", with exit code {}", code);
  const std::string notice = first_notice(log);
  return notice.empty() ? cause : cause + ":" + notice;
}

}  // namespace redco
