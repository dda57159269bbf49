// Saves the weights that the ranks hold as the run's model.
#pragma once

#include "core/device/world.h"
#include "core/job/job.h"
#include "core/run/best_step.h"
#include "core/runtime/executor.h"
#include "core/store/checkpoint.h"
#include "core/store/model_writer.h"

namespace redco {

// All ranks call this together. It writes the states that training changes, and only rank 0 uses the folder.
void gather_weights(const Path& folder, const std::vector<StateInfo>& states, DType dtype, uint64_t seed,
                    const CarriedTensors& carried, Executor& executor, World& world);

// All ranks call this together. Each rounds its own shards and sends them to rank 0, which writes the files. The folder
// in output_dir gets its name only once the files match the ranks' checksums. `written_before` lists the files of
// the checkpoint that the run resumed from. A file in an earlier model/ that matches one is ours, and not the user's.
void save_model(const LoadedJob& job, Executor& executor, World& world, const std::optional<BestStep>& best,
                std::span<const SavedFile> written_before, const Notify& notify);

}  // namespace redco
