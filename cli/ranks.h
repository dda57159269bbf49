// Runs a command on a job's ranks, whoever starts them. One process checks and plans the job, and hands the result to
// the ranks, which may include itself.
#pragma once

#include "cli/commands.h"
#include "cli/launch/rank.h"
#include "cli/machine.h"
#include "core/runtime/watchdog.h"

namespace redco {

struct Preparation {
  int devices = 1;
  std::string orders;          // all that a rank is told
  std::shared_ptr<void> held;  // until the ranks have ended
};

struct RankSetting {
  World& world;
  Watchdog& watchdog;
  int threads;
  Communicator* alone;  // the communicator of a job with one rank and no MPI
};

struct RankCommand {
  std::vector<std::string> words;  // the command and its flags
  JobArguments arguments;
  // Gives nothing if there is nothing to do.
  std::function<std::optional<Preparation>(JobSpec spec, const std::optional<GivenRanks>& given)> prepare;
  // Returns the exit code.
  std::function<int(const std::string& orders, const RankSetting& setting)> run;
  bool may_restart = false;
};

// Both return the exit code. The first is for a process that has been started as a rank.
int join_ranks(const RankIdentity& identity, const RankCommand& command);
int start_ranks(const JobSpec& spec, const RankCommand& command);

// Orders of several parts, none of which holds a zero byte.
std::string pack_parts(const std::vector<std::string>& parts);
std::vector<std::string> unpack_parts(const std::string& orders);

}  // namespace redco
