#include "cli/launch/launcher.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "cli/launch/channel.h"
#include "cli/launch/keeper.h"
#include "cli/launch/mpirun.h"
#include "cli/launch/signal_pipe.h"
#include "core/base/error.h"

namespace redco {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGTSTP};

// How long mpirun gets to say how a rank died.
constexpr int kVerdictMilliseconds = 3000;

// A private folder for the socket and MPI's files: in memory, as some are shared memory, and with a short path.
class JobFolder {
 public:
  JobFolder() {
    for (std::string name : {"/dev/shm/redco-XXXXXX", "/tmp/redco-XXXXXX"}) {
      if (::mkdtemp(name.data()) == nullptr) continue;
      path_ = name;
      return;
    }
    check_call(-1, "make a folder in /dev/shm or /tmp");
  }
  JobFolder(const JobFolder&) = delete;
  JobFolder& operator=(const JobFolder&) = delete;

  ~JobFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  Path socket() const { return path_ / "launcher"; }

 private:
  Path path_;
};

// A file that has no name, and so cannot be left behind.
File memory_file(std::string_view contents) {
  const Descriptor memory(check_call(::memfd_create("redco", MFD_CLOEXEC), "make a file in memory"));
  File file(fmt::format("/proc/self/fd/{}", memory.get()), File::Mode::update);
  file.append(contents);
  return file;
}

class Job {
 public:
  Job(const std::vector<std::string>& command, std::string_view payload)
      : payload_(memory_file(payload)),
        keeper_(
            command,
            [this] {
              prepare_for_mpirun(folder_.path());
              ::setenv(kLauncherVariable, folder_.socket().c_str(), 1);
            },
            log_.descriptor(), folder_.path()) {
    for (const int descriptor : {signals_.descriptor(), listener_.get(), keeper_.descriptor()}) watch(descriptor);
  }

  int run() {
    while (!stop_signal_ && !failure_ && handle_next_event()) {
    }
    // A rank that outlived mpirun or a peer, however briefly, could have MPI print about it.
    if (stop_signal_ || failure_) signal_ranks(SIGSTOP);
    const std::optional<int> status = keeper_.finish();
    ranks_.clear();
    // A signal that was sent to every process is the cause of whatever else happened.
    while (const std::optional<int> signal = signals_.take()) handle_signal(*signal);
    if (stop_signal_) return 128 + *stop_signal_;
    if (failure_) throw Error(*failure_);
    if (status == 0) return 0;
    fail_run("{}", explain_failure(status, read_file(fmt::format("/proc/self/fd/{}", log_.descriptor())), lost_rank_));
  }

 private:
  struct Rank {
    Descriptor channel;
    pid_t process = 0;
    std::optional<int> number;
    bool has_exited = false;
  };

  void watch(int descriptor) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
    check_call(::epoll_ctl(events_.get(), EPOLL_CTL_ADD, descriptor, &event), "watch the ranks");
  }

  // False when nothing more will come. Epoll gives events in the order in which they arose, which shows the first
  // cause even if this process runs late.
  bool handle_next_event() {
    epoll_event event{};
    const int count = ::epoll_wait(events_.get(), &event, 1, lost_rank_ ? kVerdictMilliseconds : -1);
    if (count < 0 && errno == EINTR) return true;
    if (check_call(count, "watch the ranks") == 0 || event.data.fd == keeper_.descriptor()) return false;
    if (event.data.fd == signals_.descriptor()) {
      if (const std::optional<int> signal = signals_.take()) handle_signal(*signal);
    } else if (event.data.fd == listener_.get()) {
      welcome_rank();
    } else {
      hear_from(event.data.fd);
    }
    return true;
  }

  void handle_signal(int signal) {
    if (signal != SIGTSTP) {
      if (!stop_signal_) stop_signal_ = signal;
      return;
    }
    // Ctrl-Z, which the terminal sends to this process alone.
    signal_ranks(SIGSTOP);
    std::raise(SIGSTOP);
    signal_ranks(SIGCONT);
  }

  void signal_ranks(int signal) const {
    for (const auto& [descriptor, rank] : ranks_) ::kill(rank.process, signal);
  }

  void welcome_rank() {
    Descriptor channel(check_call(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "welcome a rank"));
    const int descriptor = channel.get();
    ucred peer{};
    socklen_t length = sizeof peer;
    check_call(::getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length), "welcome a rank");
    watch(descriptor);
    send_welcome(descriptor, payload_.descriptor());
    ranks_.emplace(descriptor, Rank{std::move(channel), peer.pid});
  }

  void hear_from(int descriptor) {
    Rank& rank = ranks_.at(descriptor);
    const std::optional<Report> report = receive_report(descriptor);
    if (!report) {
      if (!rank.has_exited && !lost_rank_) lost_rank_ = rank.number;
      ranks_.erase(descriptor);
      return;
    }
    switch (report->kind) {
      case Report::Kind::attached: rank.number = report->number; break;
      case Report::Kind::failed: fail(static_cast<ErrorKind>(report->number), report->text); break;
      case Report::Kind::exited:
        rank.has_exited = true;
        if (report->number == 0) break;
        fail(ErrorKind::run_failed,
             fmt::format("rank {} exited with code {}", rank.number.value_or(0), report->number));
        break;
    }
  }

  // What follows a rank's death is only its effect.
  void fail(ErrorKind kind, const std::string& message) {
    if (!lost_rank_) failure_.emplace(kind, message);
  }

  SignalPipe signals_{kSignals};
  File payload_;
  File log_ = memory_file("");
  Descriptor events_{check_call(::epoll_create1(EPOLL_CLOEXEC), "watch the ranks")};
  std::map<int, Rank> ranks_;  // by descriptor
  JobFolder folder_;
  Descriptor listener_ = listen_at(folder_.socket());
  Keeper keeper_;
  std::optional<int> stop_signal_;
  std::optional<Error> failure_;
  std::optional<int> lost_rank_;
};

}  // namespace

int launch_ranks(int count, std::span<const std::string> arguments, std::string_view payload) {
  ensure(count >= 1, "cannot start {} ranks", count);
  // The ranks write to the same streams.
  std::fflush(nullptr);
  return Job(mpirun_command(count, arguments), payload).run();
}

}  // namespace redco
