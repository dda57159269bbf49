#include "cli/launch/rank.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "backends/mpi/world.h"
#include "cli/launch/channel.h"
#include "cli/launch/relay.h"

namespace redco {
namespace {

using namespace std::chrono_literals;

// Long enough for the user's starter to end this rank after another has failed.
constexpr auto kTimeToBeEnded = 3s;

// Open for as long as the process lives, so that its closing tells the launcher of our death.
std::atomic<int> launcher_channel = -1;

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  int number = 0;
  return std::from_chars(text, text + std::strlen(text), number).ec == std::errc() ? std::optional(number)
                                                                                   : std::nullopt;
}

// Who started this process, whether or not its ranks can find each other.
std::optional<RankIdentity> identity_in_environment() {
  if (const auto size = number_in("OMPI_COMM_WORLD_SIZE")) {
    return RankIdentity{std::getenv(kLauncherVariable) != nullptr ? Starter::launcher : Starter::mpirun,
                        number_in("OMPI_COMM_WORLD_RANK").value_or(0), *size};
  }
  // A batch script has Slurm's other variables, but is no step. A step of one task may start ranks of its own.
  if (const int size = number_in("SLURM_STEP_NUM_TASKS").value_or(1); size > 1) {
    return RankIdentity{Starter::srun, number_in("SLURM_PROCID").value_or(0), size};
  }
  if (const int size = number_in("PMI_SIZE").value_or(1); size > 1) {
    return RankIdentity{Starter::mpirun, number_in("PMI_RANK").value_or(0), size};
  }
  return std::nullopt;
}

[[noreturn]] void exit_when_launcher_ends() {
  pollfd channel{.fd = launcher_channel, .events = POLLRDHUP};
  TEMP_FAILURE_RETRY(::poll(&channel, 1, -1));
  std::_Exit(static_cast<int>(ErrorKind::run_failed));
}

void tell_launcher(const Report& report) {
  if (launcher_channel >= 0) send_report(launcher_channel, report);
  if (is_relayed()) relay_report(report);
}

void report_exit(int code, void* /*unused*/) {
  std::fflush(nullptr);
  send_report(launcher_channel, {Report::Kind::exited, code});
}

[[noreturn]] void fail_with_uncaught_exception() {
  if (!std::current_exception()) std::abort();
  try {
    throw;
  } catch (const Error& error) {
    fail_rank(error, {});
  } catch (const std::bad_alloc&) {
    fail_rank(Error(ErrorKind::run_failed, "a rank ran out of memory"), {});
  } catch (const std::exception& error) {
    fail_rank(Error(ErrorKind::run_failed, error.what()), {});
  } catch (...) {
    std::abort();
  }
}

// Under the user's starter, whether this rank is the one to print. Often all fail alike, and MPI may not be running.
bool claim_the_report(const RankIdentity& identity) {
  // The starter keeps this folder for the job on each host, and removes it afterwards.
  const char* folder = std::getenv("PMIX_SERVER_TMPDIR");
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (folder == nullptr || job == nullptr) {
    if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return identity.rank == 0;
    if (identity.rank != 0) std::this_thread::sleep_for(kTimeToBeEnded);
    return true;
  }
  // The first host speaks first.
  const char* host_rank = identity.starter == Starter::srun ? "SLURM_LOCALID" : "OMPI_COMM_WORLD_LOCAL_RANK";
  if (number_in(host_rank).value_or(0) != identity.rank) std::this_thread::sleep_for(kTimeToBeEnded);
  const std::string claim = fmt::format("{}/redco-failed-{}", folder, job);
  return Descriptor(::open(claim.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600)).get() >= 0 || errno != EEXIST;
}

// The report's number is the exit code.
[[noreturn]] void end_job(const Report& report, const Notify& print) {
  // Never unlocked: a second thread that fails waits here for the end.
  static std::mutex failing;
  failing.lock();
  std::fflush(nullptr);
  tell_launcher(report);
  // Staying until then spares the peers a broken link, about which MPI would print.
  if (launcher_channel >= 0) exit_when_launcher_ends();
  const std::optional<RankIdentity> identity = identity_in_environment();
  if (!identity || (!is_relayed() && claim_the_report(*identity))) {
    print(report.text);
    std::fflush(nullptr);
  } else {
    // To exit now could end the other rank before it has printed.
    std::this_thread::sleep_for(kTimeToBeEnded);
  }
  // Unlike mpirun, srun lets the other ranks go on when one exits.
  if (identity && identity->starter == Starter::srun) abort_mpi_world(report.number);
  std::_Exit(report.number);
}

}  // namespace

std::optional<RankIdentity> detect_rank() {
  const std::optional<RankIdentity> identity = identity_in_environment();
  if (!identity || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return identity;
  if (identity->starter == Starter::mpirun) {
    fail_input("another MPI's mpirun started {} copies, which cannot find each other; use Open MPI's", identity->size);
  }
  if (std::getenv("PMIX_RANK") == nullptr) {
    fail_input("srun started {} copies without PMIx, so they cannot find each other; use srun --mpi=pmix",
               identity->size);
  }
  return identity;
}

std::string attach_to_launcher() {
  const std::optional<RankIdentity> identity = detect_rank();
  const char* path = std::getenv(kLauncherVariable);
  if (!identity || path == nullptr || launcher_channel >= 0) fail_internal("there is no launcher to attach to");
  const Descriptor channel = connect_to(path);
  std::optional<std::string> payload = receive_welcome(channel.get());
  if (!payload) std::_Exit(static_cast<int>(ErrorKind::run_failed));
  launcher_channel = check_call(::fcntl(channel.get(), F_DUPFD_CLOEXEC, 0), "attach to the launcher");
  send_report(launcher_channel, {Report::Kind::attached, identity->rank});
  ::on_exit(report_exit, nullptr);
  std::set_terminate(fail_with_uncaught_exception);
  std::thread(exit_when_launcher_ends).detach();
  return std::move(*payload);
}

bool is_relayed() { return std::getenv(kRelayVariable) != nullptr && identity_in_environment(); }

void report_training() { tell_launcher({Report::Kind::training}); }

void report_stopped(int signal) { tell_launcher({Report::Kind::stopped, signal}); }

void fail_hung_rank(const std::string& message, const Notify& print) {
  end_job({Report::Kind::hung, static_cast<int>(ErrorKind::run_failed), message}, print);
}

void fail_rank(const Error& error, const Notify& print) {
  end_job({Report::Kind::failed, static_cast<int>(error.kind()), error.what()}, print);
}

}  // namespace redco
