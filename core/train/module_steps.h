// Evaluation and prediction for a user's own module, and the privacy that its steps spend.
#pragma once

#include "core/data/batching.h"
#include "core/optim/privacy.h"
#include "core/store/state_dict.h"
#include "core/train/evaluation.h"

namespace redco {

// The means of the module's scalars, with each batch counting by its rows.
Measures evaluate_module(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                         const EvaluationProgress& progress);

// Calls `take` with each batch's predicted fields, in order.
void predict_module(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                    const std::function<void(const Arrays& batch)>& take);

// All the batches together. Each `turn` has other random draws.
Arrays predict_all_rows(const LoadedJob& job, const RowSource& rows, const RunForward& run, uint64_t turn = 0);

// One row of each array, as a JSON object of nested lists. It begins with the files of the query's images.
std::string row_as_json(const Arrays& arrays, int64_t row, const Row& query);

// For the steps after the first of these, up to the second.
void note_spending(PrivacyLedger& ledger, const BatchOrder& order, int64_t steps_before, int64_t steps);

}  // namespace redco
