// Makes a batch from rows, for any task. Each input's field says how long it is, what pads it, and how its values shift
// when rows are joined.
#pragma once

#include "core/tasks/packing.h"
#include "core/tasks/task.h"

namespace redco {

std::vector<RowSize> measure_rows(const Task& task, std::span<const Row> rows, const Collation& collation);

// The rows at their places, padded to `collation.shape`. With no places, each has a row of the batch to itself.
//
// With `part`, the inputs hold only its rows, side by side, and those that it does not name are left out. The counts,
// the loss's weights and the random draws are still those of the whole batch.
Batch collate(const Task& task, std::span<const Row> rows, const Collation& collation,
              std::span<const RowPlace> places = {}, const BatchPart* part = nullptr);

// Likewise for some inputs alone, with no targets and no counts.
void add_inputs(Batch& batch, std::span<const BatchInput> inputs, std::span<const Row> rows,
                const Collation& collation);

}  // namespace redco
