// A process's life as one rank of a job: who started it, and how it fails.
#pragma once

#include <optional>
#include <string>

#include "core/base/error.h"

namespace redco {

enum class Starter { launcher, mpirun, srun };  // `launcher` is ours; the others are the user's

struct RankIdentity {
  Starter starter = Starter::launcher;
  int rank = 0;
  int size = 1;
};

// From the environment, so it needs no MPI. Nothing for a process that was started plainly. Copies that were started
// together but could never find each other (srun without PMIx) are bad input.
std::optional<RankIdentity> detect_rank();

// A rank of our launcher calls this first, once, and gets the launcher's payload. From then on its standard output and
// error are the launcher's very own (so `isatty` and the terminal's width work as usual), an uncaught exception is a
// `fail_rank`, and the rank ends when the launcher does.
std::string attach_to_launcher();

// Whether our launcher has started this rank among several hosts. It then has no payload, and acts as under the user's
// mpirun, but for its reports.
bool is_relayed();

// Says that a signal should let this rank save before it ends.
void report_training();

// Says that the job has saved after a signal, and that this rank is about to exit with 128 + n.
void report_stopped(int signal);

// As `fail_rank`, for a rank that hangs: our launcher may start the job again.
[[noreturn]] void fail_hung_rank(const std::string& message, const Notify& print);

// Ends this process and all other ranks, with the error's exit code. Our launcher is told, and throws the first cause.
// Without it, `print` is called: on one rank only, as far as the starter allows. In a plain process it prints and
// exits.
[[noreturn]] void fail_rank(const Error& error, const Notify& print);

}  // namespace redco
