// Starts this program again as the ranks of a job, and sees that they all end.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace redco {

// Runs `count` ranks on this host under Open MPI's mpirun, each with `arguments` (which lack the program's name), and
// hands each the `payload`. Returns 0, or 128 + n after signal n. If a rank fails, throws the first cause.
// No process or temporary file outlives the call, or this process, however it dies.
int launch_ranks(int count, std::span<const std::string> arguments, std::string_view payload);

}  // namespace redco
