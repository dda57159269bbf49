// Plays programs against the cost model, stream by stream and stage by stage.
#pragma once

#include <span>

#include "core/cost/cluster.h"
#include "core/schedule/program.h"

namespace redco {

double instruction_seconds(const Cluster& cluster, const Program& program, const Instruction& instruction);

// `stages` has the program of the first rank of each stage, which has the largest piece of everything.
double simulate_step_seconds(const Cluster& cluster, std::span<const Program* const> stages);

}  // namespace redco
