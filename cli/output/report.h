// A job and its plan, in words.
#pragma once

#include "core/job/job.h"

namespace redco {

using Table = std::vector<std::vector<std::string>>;

// Whether the job fits, and before all else whether fewer devices would be faster.
std::string describe_verdict(const Plan& plan);

// Pairs of a topic and a line on it: the model, the data, the mesh, the time and so on.
Table summary_lines(const LoadedJob& job, const Plan& plan);

// What the planner's other numbers of devices would take, with a heading. Empty if it did not choose the number.
Table offer_lines(const LoadedJob& job, const Plan& plan);

// One screen, whose first line says whether the job fits.
std::string describe_plan(const LoadedJob& job, const Plan& plan);

// "data 2 (d), ZeRO 1, overlap"
std::string describe_parallel(const Parallel& parallel);

// What each tactic changes, and the reason for each weight's layout.
std::string explain_plan(const LoadedJob& job, const Plan& plan);

// The few lines with which a run starts.
std::string describe_run(const LoadedJob& job, const Plan& plan);

// Names a better global_batch_size if this one leaves data ranks short of rows, or a pipeline short of micro-batches.
void note_idle_devices(const LoadedJob& job, const Plan& plan);

// Says what the keys that shrink the states would gain, if the planner had to offload.
void note_savings(const LoadedJob& job, const Plan& plan);

// The error for a plan that does not fit.
[[noreturn]] void refuse_plan(const LoadedJob& job, const Plan& plan);

}  // namespace redco
