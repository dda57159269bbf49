// The files that make one token cache, and the task that they are read for.
#pragma once

#include "core/data/examples/classes.h"

namespace redco {

struct DataSource {
  DatasetOptions options;
  const TaskData* task;
  std::vector<DataFile> files;
  std::optional<Classes> classes;  // for held-out files, those of the training data
};

// Finds the files, infers the task if need be, and refuses what does not suit it.
DataSource open_training_source(const DatasetOptions& options, const Notify& notify);

// Held-out files have a cache of their own, so that changing them costs the training data nothing.
DataSource open_held_out_source(const DataSource& training, const Notify& notify);

// The held-out files take their classes from the training data.
DataSource with_classes_of(const DatasetSummary& training, DataSource held_out);

}  // namespace redco
