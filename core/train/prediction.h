// Answers each of a file's records.
#pragma once

#include "core/job/job.h"
#include "core/runtime/runner.h"

namespace redco {

// Runs each row in the shape for its length, and calls `take` with its index and its prediction, in order.
void predict_rows(const Task& task, std::span<const PredictionShape> shapes, int64_t count,
                  const std::function<Row(int64_t)>& row_at, Collation collation, const RunForward& run,
                  const std::function<void(int64_t, const Prediction&)>& take);

// Calls `write` with each record and its prediction as a line of JSON, in order.
void predict_queries(const LoadedJob& job, const Queries& queries, const RunForward& run,
                     const std::function<void(const std::string& line)>& write);

}  // namespace redco
