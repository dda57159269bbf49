#include "app/launch/mpirun.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include "app/launch/keeper.h"
#include "app/launch/relay.h"
#include "backends/mpi/settings.h"
#include "core/base/error.h"
#include "core/base/text.h"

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

std::optional<std::string> explain_killed_rank(const std::string& log) {
  int rank = 0;
  std::array<char, 256> host{};
  int signal = 0;
  const char* notice = log.c_str() + std::min(log.find("noticed that process rank"), log.size());
  const int fields = std::sscanf(notice, "noticed that process rank %d with PID %*d on node %255s exited on signal %d",
                                 &rank, host.data(), &signal);
  if (fields != 3) return std::nullopt;
  return describe_end(fmt::format("rank {} on {}", rank, host.data()), W_EXITCODE(0, signal));
}

// The mpirun that is used must belong to the MPI library that is loaded.
std::string find_mpirun() {
  if (const char* given = std::getenv("REDCO_MPIRUN"); given != nullptr && *given != '\0') return given;
  if (std::optional<std::string> packed = adopt_packed_mpi()) return *packed;
  return ::access(REDCO_MPIRUN, X_OK) == 0 ? REDCO_MPIRUN : "mpirun";
}

std::vector<std::string> flags_for(std::span<const HostRanks> hosts) {
  std::vector<std::string> slots;
  for (const auto& [name, ranks] : hosts) slots.push_back(fmt::format("{}:{}", name, ranks));
  std::vector<std::string> flags{"--host", join(slots, ","), "--map-by", "slot", "--tag-output"};
  flags.insert(flags.end(), {"--wdir", std::filesystem::current_path(), "-x", std::string(kRelayVariable) + "=1"});
  // ssh starts the other hosts' ranks in an environment of their own.
  constexpr std::array kPassedOn{"REDCO_", "HF_", "NCCL_", "MLFLOW_", "XDG_CACHE_HOME=", "LD_LIBRARY_PATH="};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (std::ranges::none_of(kPassedOn, [&](const char* prefix) { return variable.starts_with(prefix); })) continue;
    flags.insert(flags.end(), {"-x", variable.substr(0, variable.find('='))});
  }
  return flags;
}

std::vector<std::string> mpirun_command(int count, std::span<const HostRanks> hosts,
                                        std::span<const std::string> arguments) {
  if (std::ranges::count(arguments, ":") > 0) fail_input("mpirun cannot pass on the argument ':'; write ./: instead");
  std::vector<std::string> command{find_mpirun(), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                                   "-n",          std::to_string(count)};
  std::ranges::move(flags_for(hosts), std::back_inserter(command));
  std::ranges::move(own_command(arguments), std::back_inserter(command));
  return command;
}

// So that mpirun leaves signals and the reports of failures to the launcher.
void prepare_for_mpirun() {
  // It would pause twice, for a second, before it reports a rank's death.
  suggest_mpi_setting("odls_base_sigkill_timeout", "0");
  // A rank that crashes would print MPI's own report.
  suggest_mpi_setting("opal_signal", "");
  // Slurm and systemd signal every process of a job, and mpirun would kill the ranks before they have saved.
  sigset_t shielded;
  sigemptyset(&shielded);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&shielded, signal);
  ::sigprocmask(SIG_BLOCK, &shielded, nullptr);
}

// Looks in mpirun's log for a host that was lost after the job had started.
std::optional<std::string> explain_lost_host(const std::string& log) {
  // Open MPI prints the last phrase even about a daemon that has run for days.
  constexpr std::array kPhrases{"lost communication with a remote daemon", "does not know how to route a message",
                                "unable to reliably start one or more daemons"};
  if (std::ranges::none_of(kPhrases, [&](const char* phrase) { return log.find(phrase) != std::string::npos; }))
    return std::nullopt;
  std::array<char, 256> host{};
  const char* notice = log.c_str() + std::min(log.find("Remote daemon:"), log.size());
  const bool is_named = std::sscanf(notice, "Remote daemon: %*s on node %255s", host.data()) == 1;
  return fmt::format(
      "{} is lost, or the link to it.\n       The same command goes on from the last checkpoint, with or without that "
      "host in 'hosts'.",
      is_named ? fmt::format("host {}", host.data()) : "a host");
}

std::string explain_status(int status, const std::string& log) {
  if (WIFSIGNALED(status)) return describe_end("mpirun", status);
  // It exits as a shell would after the first rank that failed.
  if (const int signal = WEXITSTATUS(status) - 128; signal > 0 && signal < NSIG) return describe_end("a rank", status);
  const std::string notice = first_notice(log);
  return fmt::format("mpirun failed, with exit code {}{}{}", WEXITSTATUS(status), notice.empty() ? "" : ":", notice);
}

class Mpirun final : public RunningRanks {
 public:
  explicit Mpirun(const std::vector<std::string>& command)
      : keeper_(command, prepare_for_mpirun, relay_.mpirun_end()) {}

  std::vector<int> descriptors() const override {
    pollfd keeper{keeper_.descriptor(), POLLIN};
    if (::poll(&keeper, 1, 0) > 0) return {};
    return {keeper_.descriptor(), relay_.descriptor()};
  }

  std::vector<Report> receive() override {
    std::vector<Report> reports = relay_.receive();
    for (const Report& report : reports) heard_.insert(report.kind);
    return reports;
  }

  // mpirun passes it on.
  void signal(int signal) const override { keeper_.signal_command(signal == SIGSTOP ? SIGTSTP : signal); }

  std::vector<Report> end() override {
    const std::optional<int> status = keeper_.finish();
    std::vector<Report> reports = receive();
    if (const std::optional<std::string> death = find_death(status)) reports.push_back({Report::Kind::died, 0, *death});
    return reports;
  }

 private:
  // Only mpirun's log tells of a rank's death. `status` is mpirun's, and is absent if it had to be ended.
  std::optional<std::string> find_death(std::optional<int> status) const {
    const bool has_hung = heard_.contains(Report::Kind::hung);
    const bool has_reported = has_hung || heard_.contains(Report::Kind::failed);
    if (status == 0 && !has_reported) return std::nullopt;
    if (heard_.contains(Report::Kind::training) && !has_hung) {
      if (std::optional<std::string> host = explain_lost_host(relay_.log())) return host;
    }
    if (std::optional<std::string> rank = explain_killed_rank(relay_.log())) return rank;
    if (!status || has_reported) return std::nullopt;
    return explain_status(*status, relay_.log());
  }

  Relay relay_;
  Keeper keeper_;
  std::set<Report::Kind> heard_;
};

}  // namespace

std::unique_ptr<RunningRanks> start_mpirun(int count, std::span<const HostRanks> hosts,
                                           std::span<const std::string> arguments) {
  return std::make_unique<Mpirun>(mpirun_command(count, hosts, arguments));
}

}  // namespace redco
