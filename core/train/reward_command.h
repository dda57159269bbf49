// A reward that is the user's own command. It runs once for each batch, reads a line of JSON for each answer, and
// prints a line with each one's score.
#pragma once

#include "core/spec/spec.h"

namespace redco {

// A NaN where the command printed null. It throws OutsideFailure, after `where`, if the command fails, takes too long,
// or prints anything else.
std::vector<double> run_reward_command(const RewardSpec& reward, std::span<const std::string> lines,
                                       std::string_view where);

}  // namespace redco
