// Knows a run's data and model by their contents, wherever they have moved to.
#pragma once

#include "core/job/job.h"
#include "core/run/run_folder.h"

namespace redco {

RunInputs inputs_of(const LoadedJob& job);

// Gives the earlier run the job's paths, for the data, the tokenizer and the template, which `decide_start` then
// judges, and for the model if it is the same one. Other weights in the model's place are bad input.
void follow_moves(EarlierRun& earlier, const JobSpec& spec);

// Why the model that a checkpoint's run began with is not at hand as it was. Empty if it is.
std::string describe_lost_source(const Path& checkpoint, const ModelSpec& model);

}  // namespace redco
