#include "app/launch/rank.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "app/launch/local_ranks.h"
#include "app/launch/relay.h"
#include "backends/mpi/settings.h"
#include "backends/mpi/world.h"
#include "backends/processes/shared_world.h"
#include "core/base/file.h"

namespace redco {
namespace {

using namespace std::chrono_literals;

// Long enough for the user's starter to end this rank after another has failed.
constexpr auto kTimeToBeEnded = 3s;

bool is_launched() {
  const std::optional<RankIdentity> identity = detect_rank();
  return identity && identity->starter == Starter::launcher;
}

void tell_launcher(const Report& report) {
  if (is_launched()) send_report(kChannelDescriptor, report);
  if (is_relayed()) relay_report(report);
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
    if (identity.starter == Starter::srun) return identity.rank == 0;
    if (identity.rank != 0) std::this_thread::sleep_for(kTimeToBeEnded);
    return true;
  }
  // The other hosts wait, so that the first host's error is the one printed.
  const char* host_rank = identity.starter == Starter::srun ? "SLURM_LOCALID" : "OMPI_COMM_WORLD_LOCAL_RANK";
  if (number_in_variable(host_rank).value_or(0) != identity.rank) std::this_thread::sleep_for(kTimeToBeEnded);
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
  // The launcher ends all the ranks. To exit before that would look like a death.
  while (is_launched()) ::pause();
  const std::optional<RankIdentity> identity = detect_rank();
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

std::string attach_to_launcher() {
  ensure(is_launched(), "there is no launcher to attach to");
  std::set_terminate(fail_with_uncaught_exception);
  // Opened anew, since all ranks share the descriptor's position.
  return read_file(fmt::format("/proc/self/fd/{}", kPayloadDescriptor));
}

std::unique_ptr<World> join_world(const RankIdentity& identity) {
  if (!identity.obstacle.empty()) fail_input("{}", identity.obstacle);
  if (identity.starter == Starter::launcher) {
    return join_shared_world(kSharedFileDescriptor, identity.rank, identity.size);
  }
  const std::string mpirun = adopt_packed_mpi().value_or(REDCO_MPIRUN);
  std::unique_ptr<World> world = join_mpi_world();
  // MPI takes a process for a job of its own if it does not understand the starter.
  if (world->size() < identity.size) {
    const bool is_srun = identity.starter == Starter::srun;
    fail_input(
        "{} started {} copies, but they cannot find each other: it does not go with {}, which redco uses.\n"
        "       Use {}{}, or run redco by itself, and it starts its own ranks.",
        is_srun ? "srun" : "this mpirun", identity.size, mpi_library_version(), mpirun,
        is_srun ? " in the batch script" : "");
  }
  return world;
}

bool is_relayed() { return std::getenv(kRelayVariable) != nullptr && detect_rank(); }

void report_training() { tell_launcher({Report::Kind::training}); }

void report_stopped(int signal) { tell_launcher({Report::Kind::stopped, signal}); }

void fail_hung_rank(const std::string& message, const Notify& print) {
  end_job({Report::Kind::hung, static_cast<int>(ErrorKind::run_failed), message}, print);
}

void fail_rank(const Error& error, const Notify& print) {
  end_job({Report::Kind::failed, static_cast<int>(error.kind()), error.what()}, print);
}

}  // namespace redco
