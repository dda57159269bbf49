// What one process does for a run before its ranks begin: checking, planning, and claiming its folder.
#pragma once

#include "cli/commands.h"
#include "cli/machine.h"
#include "core/runtime/run_lock.h"

namespace redco {

// All that a rank is told.
struct Orders {
  std::string spec_yaml;
  std::string plan_json;
  std::string lock_token;
  Path origin;  // the checkpoint of --resume-from, or empty
  int64_t snapshot_bytes = 0;
};

std::string pack(const Orders& orders);
Orders unpack_orders(const std::string& bytes);

struct PreparedRun {
  int devices = 1;
  Orders orders;
  RunLock lock;  // to hold until the ranks have ended
};

// Whatever can be refused is, before any weight is downloaded or any of the run's files written. For a run that is
// finished it says so, and returns nothing.
std::optional<PreparedRun> prepare_run(JobSpec spec, const StartOptions& options,
                                       const std::optional<GivenRanks>& given);

}  // namespace redco
