// Living ranks, which a user's own loop drives: they train and predict on the files that it names.
//
// A request and its reply are each one line of JSON, on a socket that the caller listens on. The ranks end when it
// closes. A reply is {"error": ...} if the request was refused, and the ranks then go on.
//
//   {"do": "train", "file": F, "epochs": N, "learning_rate": R}   {"steps": [{"loss": ...}, ...]}
//   {"do": "evaluate", "file": F}                                 {"eval_loss": ...}
//   {"do": "predict", "file": F, "into": G}                       {}, and G is safetensors
//   {"do": "save", "into": D}                                     {}, and the folder has all that training changes
//   {"do": "load", "file": F}                                     {}, and F must stay until the next such request
#pragma once

#include "app/ranks.h"

namespace redco {

RankLaunch prepare_serving(JobSpec spec, const std::optional<GivenRanks>& given, const Reporter& reporter);

// All ranks call this together, with what that has prepared.
void serve(std::string_view payload, const RankSetting& setting, const Path& socket);

}  // namespace redco
