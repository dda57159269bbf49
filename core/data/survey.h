// Looks at a job's data without preparing it, for the dry run and `redco data`.
#pragma once

#include "core/base/units.h"
#include "core/data/dataset.h"

namespace redco {

struct DatasetSurvey {
  DatasetSummary summary;
  RowLength row_length;                  // empty when the summary is estimated
  std::vector<int64_t> sampled_lengths;  // of rows to train on, in rising order
  RowSource rows;                        // all of them, unless the summary is estimated
};

// Where max_length is left to a table, a plan needs its longest example, and that takes reading all of it.
enum class LongestExample : uint8_t { of_sample, of_all };

constexpr int64_t kSampleBytes = 4 * kMiB;

// For a dry run: writes nothing. Exact if the data is cached or no larger than `sample_bytes`.
DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes = kSampleBytes,
                             LongestExample longest = LongestExample::of_all);

// The first rows to train on, or of a mixture the first of each part. It writes nothing, and reads little more than
// they need.
void preview_dataset(const DatasetOptions& options, int64_t rows, const std::function<void(const Row& row)>& visit);

}  // namespace redco
