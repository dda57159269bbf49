// A job's data files as rows of tokens, prepared once and kept in a cache.
#pragma once

#include <memory>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/data/dataset_types.h"

namespace redco {

class TokenCache;

// Rows in file order. Copies share one mapping, which a Row points into, and any thread may read it.
class Dataset {
 public:
  explicit Dataset(std::shared_ptr<const TokenCache> cache) : cache_(std::move(cache)) {}

  const DatasetSummary& summary() const;
  int64_t rows() const { return summary().totals.rows; }
  Row row(int64_t index) const;

  // Reads no tokens, and keeps the mapping alive.
  RowLength row_length() const;

 private:
  std::shared_ptr<const TokenCache> cache_;
};

// Maps the cache, after filling it if need be. Many processes may call this at once: one works and the others wait.
// `notify` hears of whatever was skipped or cut, on a cache hit too.
Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify);

struct DatasetSurvey {
  DatasetSummary summary;
  RowLength row_length;  // empty when the summary is estimated
};

// For a dry run: writes nothing. Exact if the data is cached or no larger than `sample_bytes`.
DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes = 4 * kMiB);

}  // namespace redco
