// Evaluation and prediction: which model they use, their plans, and their ranks.
#pragma once

#include "app/payload.h"
#include "core/runtime/runner.h"

namespace redco {

// These use the model that the job's run has trained, if there is one and the command line names no other.
RankLaunch prepare_evaluation(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter);
RankLaunch prepare_prediction(JobSpec spec, const Path& input, const std::optional<GivenRanks>& given,
                              const Reporter& reporter);

RankLaunch prepare_chat(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter);

// All ranks call this together, with what one of those has prepared. `lead` runs on rank 0. A prediction names its
// `input`, in case it is planned again.
void run_inference(std::string_view payload, const RankSetting& setting,
                   const std::function<void(const LoadedJob& job, const RunForward& run)>& lead,
                   const Path& input = {});

}  // namespace redco
