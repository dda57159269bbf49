// What a job's rows show of its batches.
#pragma once

#include "core/job/job.h"

namespace redco {

// See BatchShape::usual_example. It is 0 if the data has no examples that stay whole.
int64_t usual_example_length(const DatasetSummary& data);

// From all over the data. The run's length has no part in it, so that a run which is extended rounds as a longer one.
BatchSample sample_batches(const LoadedJob& job, const RowSource& rows);

// At most as large as the job's own, and no larger than the rows to be evaluated need.
BatchShape evaluation_shape(const LoadedJob& job);

// Packs nearly as many of `source`'s rows, from `collation.rows_before` on, as the collation's shape holds. If that
// bounds its examples, `places` is told where the rows went.
Batch fill_batch(const LoadedJob& job, const RowSource& source, const Collation& collation, std::vector<Row>& rows,
                 std::vector<RowPlace>* places = nullptr);

}  // namespace redco
