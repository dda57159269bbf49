// The way from a one-device step and a strategy to each rank's program.
#pragma once

#include <map>
#include <set>

#include "core/schedule/program.h"
#include "core/schedule/storage.h"
#include "core/shard/propagate.h"

namespace redco {

// All that the ranks' programs have in common.
struct CompiledStep {
  Strategy strategy;
  std::vector<std::vector<Split>> state_splits;  // for each state, with the tactics that caused them
  std::set<int> host_states;
  ShardedGraph sharded;
  Agenda agenda;
  Storage storage;
  bool shares_caches = false;  // with the other graphs that have this, though it may lack some of theirs
};

// How an earlier graph of the workload holds the states, by their index. That stands, whatever the tactics would do.
struct HeldStates {
  std::map<int, std::vector<Split>> splits;
  std::optional<std::set<int>> on_host;
};

CompiledStep compile_step(const Graph& step, Strategy strategy, const HeldStates& held = {});

// A program whose buffers have no places yet, which is enough to time it.
Program compile_instructions(const CompiledStep& step, Target target, int rank);

Program compile_program(const CompiledStep& step, Target target, int rank);

}  // namespace redco
