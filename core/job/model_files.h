// What a job's trained model needs beside its weights.
#pragma once

#include "core/job/job.h"
#include "core/store/model_folder.h"

namespace redco {

DType model_dtype(const LoadedJob& job);

// All but the weights. Each checkpoint has them too, so that it can be exported by itself.
ModelFolderContents model_files(const LoadedJob& job);
void write_model_files(const LoadedJob& job, const Path& folder);

// Makes the weights of a user's own module, once they are written, its whole state_dict.
void complete_weights(const LoadedJob& job, const Path& folder, std::optional<DType> dtype = {});

// The stacks of experts that the job's LoRA adapts, by their whole names in transformers.
std::vector<std::string> adapted_stacks(const LoadedJob& job);

}  // namespace redco
