// A run's place in its data. It is counted in rows, so that it outlasts a change of the batch size.
#pragma once

#include "core/data/batching.h"
#include "core/data/dataset.h"

namespace redco {

// The batch that follows `rows_seen` rows. None reaches over the end of an epoch.
std::vector<int64_t> next_rows(const BatchOrder& order, int64_t rows_seen);

// The step that a run with this batch size from its start is at, when it has as many batches of the epoch left.
int64_t step_at(const BatchOrder& order, int64_t rows_seen);

// Of the totals, and of up to 1,024 rows from all over the data.
uint64_t digest_of(const Dataset& dataset, Part part = Part::training);

}  // namespace redco
