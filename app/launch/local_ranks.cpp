#include "app/launch/local_ranks.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "app/launch/starter.h"
#include "core/base/error.h"
#include "core/base/file.h"
#include "core/base/host.h"

namespace redco {
namespace {

// It has no name, and so can be neither opened by another user nor left behind.
Descriptor memory_file() {
  return Descriptor(check_call(::memfd_create("redco", MFD_CLOEXEC), "make a file in memory"));
}

class LocalRanks final : public RunningRanks {
 public:
  ~LocalRanks() override { kill_all(); }

  void start(int count, const std::vector<std::string>& command, std::string_view payload) {
    const Descriptor payload_file = memory_file();
    File(fmt::format("/proc/self/fd/{}", payload_file.get()), File::Mode::update).append(payload);
    const Descriptor shared_file = memory_file();
    // If SIGCHLD is ignored, the kernel keeps no exit status.
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t launcher = ::getpid();
    for (int number = 0; number < count; ++number) {
      auto [near_end, far_end] = make_socket_pair();
      const pid_t process = fork_with_signals_blocked();
      if (process == 0) {
        // The terminal's signals then reach the launcher alone.
        ::setsid();
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (::getppid() != launcher) std::_Exit(1);
        keep_only_files({STDOUT_FILENO, STDERR_FILENO, far_end.get(), payload_file.get(), shared_file.get()},
                        /*keeps_input=*/number == 0);
        become(command, [&] {
          ::setenv(kLaunchedRankVariable, fmt::format("{}/{}", number, count).c_str(), 1);
          // Binding needs none of hwloc's plugins, which are slow to load.
          ::setenv("HWLOC_PLUGINS_PATH", "", 0);
        });
      }
      ranks_.push_back({number, process, std::move(near_end)});
    }
  }

  std::vector<int> descriptors() const override {
    std::vector<int> channels;
    for (const Rank& rank : ranks_) channels.push_back(rank.channel.get());
    return channels;
  }

  std::vector<Report> receive() override {
    std::vector<Report> reports;
    std::erase_if(ranks_, [&](const Rank& rank) {
      if (receive_reports(rank.channel.get(), reports)) return false;
      // A channel closes only with its process.
      int status = 0;
      TEMP_FAILURE_RETRY(::waitpid(rank.process, &status, 0));
      const std::string who = fmt::format("rank {} on {}", rank.number, host_name());
      if (status != 0) reports.push_back({Report::Kind::died, 0, describe_end(who, status)});
      return true;
    });
    return reports;
  }

  void signal(int signal) const override {
    for (const Rank& rank : ranks_) ::kill(rank.process, signal);
  }

  std::vector<Report> end() override {
    kill_all();
    std::vector<Report> reports;
    for (const Rank& rank : std::exchange(ranks_, {})) receive_reports(rank.channel.get(), reports);
    return reports;
  }

 private:
  struct Rank {
    int number = 0;
    pid_t process = 0;
    Descriptor channel;
  };

  void kill_all() const {
    signal(SIGKILL);
    for (const Rank& rank : ranks_) TEMP_FAILURE_RETRY(::waitpid(rank.process, nullptr, 0));
  }

  std::vector<Rank> ranks_;  // those that have not been waited for
};

}  // namespace

std::unique_ptr<RunningRanks> start_local_ranks(int count, std::span<const std::string> arguments,
                                                std::string_view payload) {
  auto ranks = std::make_unique<LocalRanks>();
  ranks->start(count, own_command(arguments), payload);
  return ranks;
}

}  // namespace redco
