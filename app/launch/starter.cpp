#include "app/launch/starter.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "app/launch/posix.h"
#include "core/base/environment.h"

namespace redco {
namespace {

bool is_set(const char* variable) { return !first_variable({variable}).empty(); }

// A starter whose copies cannot join each other, by the variables that it sets.
struct OtherStarter {
  const char* name;
  const char* mark;
  const char* rank;
  const char* size;  // or at least the count on this host; "" if it tells none
};

// Slurm never sets these variables, so even within a Slurm step they mean that another starter ran this process.
constexpr std::array kNestedStarters{
    OtherStarter{"the mpirun of MPICH or Intel MPI", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"},
    OtherStarter{"the mpirun of MPICH or Intel MPI", "MPI_LOCALNRANKS", "PMI_ID", "MPI_LOCALNRANKS"},
    OtherStarter{"MVAPICH's mpirun", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    OtherStarter{"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"},
    OtherStarter{"DeepSpeed's launcher", "CROSS_RANK", "RANK", "WORLD_SIZE"}};

// Slurm's plugins for MPI set some of these.
constexpr std::array kOutermostStarters{
    OtherStarter{"another MPI's mpirun", "PMI_SIZE", "PMI_RANK", "PMI_SIZE"},
    OtherStarter{"Cray's mpiexec", "PALS_RANKID", "PALS_RANKID", "PALS_LOCAL_SIZE"},
    OtherStarter{"aprun", "ALPS_APP_PE", "ALPS_APP_PE", ""},
    OtherStarter{"a PMIx starter other than Open MPI's mpirun", "PMIX_RANK", "PMIX_RANK", ""}};

std::optional<RankIdentity> identity_under(std::span<const OtherStarter> starters) {
  for (const OtherStarter& starter : starters) {
    const int rank = number_in_variable(starter.rank).value_or(0);
    const int size = std::max(number_in_variable(starter.size).value_or(1), rank + 1);
    if (!is_set(starter.mark) || size == 1) continue;
    return RankIdentity{Starter::other, rank, size,
                        fmt::format("{} started several copies ({} is set), which cannot find each other. Run redco "
                                    "by itself, and it starts its own ranks; or use Open MPI's mpirun",
                                    starter.name, starter.mark)};
  }
  return std::nullopt;
}

// A script that was submitted from within a step inherits that step's variables. Only the title of the daemon above
// it, as in "slurmstepd: [12.batch]", tells it from a task.
bool is_batch_script(pid_t task) {
  std::string title;
  std::getline(std::ifstream(fmt::format("/proc/{}/cmdline", parent_of(task).value_or(0))), title, '\0');
  return title.starts_with("slurmstepd") && title.find(".batch") != std::string::npos;
}

// `srun -n 4 --pty bash` has four tasks, but only the first gets the terminal, and so only its shell runs commands.
bool is_typed_at_terminal(pid_t task) {
  if (!is_set("SLURM_PTY_PORT") || number_in_variable("SLURM_PROCID").value_or(0) != 0) return false;
  std::error_code error;
  const std::string input = std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", task), error);
  // A container hides the task. Without PMIx, any other copies will stop by themselves.
  if (error) return ::isatty(STDIN_FILENO) != 0 || !is_set("PMIX_RANK");
  // An srun from that shell passes the variable on, but not the terminal. And unlike a script, an interactive shell
  // gives each command a process group of its own.
  return input.starts_with("/dev/pts/") && ::getpgid(task) != ::getpgrp();
}

// A step of one task may start ranks of its own.
std::optional<RankIdentity> identity_in_step(int tasks) {
  const pid_t task = number_in_variable("SLURM_TASK_PID").value_or(0);
  if (tasks <= 1 || is_batch_script(task) || is_typed_at_terminal(task)) return std::nullopt;
  RankIdentity identity{Starter::srun, number_in_variable("SLURM_PROCID").value_or(0), tasks};
  if (!is_set("PMIX_RANK")) {
    identity.obstacle = fmt::format(
        "srun started {} copies without PMIx, so they cannot find each other; use srun --mpi=pmix, or start one task",
        tasks);
  }
  return identity;
}

}  // namespace

std::optional<int> number_in_variable(const char* name) {
  const std::string text = first_variable({name});
  int number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

std::optional<RankIdentity> detect_rank() {
  RankIdentity launched;
  char slash = 0;
  std::istringstream words(first_variable({kLaunchedRankVariable}));
  if (words >> launched.rank >> slash >> launched.size) return launched;
  if (const std::optional<int> size = number_in_variable("OMPI_COMM_WORLD_SIZE")) {
    return RankIdentity{Starter::mpirun, number_in_variable("OMPI_COMM_WORLD_RANK").value_or(0), *size};
  }
  if (std::optional<RankIdentity> identity = identity_under(kNestedStarters)) return identity;
  if (const std::optional<int> tasks = number_in_variable("SLURM_STEP_NUM_TASKS")) return identity_in_step(*tasks);
  return identity_under(kOutermostStarters);
}

}  // namespace redco
