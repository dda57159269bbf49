// A job's data files as rows of tokens, prepared once and kept in a cache.
#pragma once

#include <memory>

#include "core/base/error.h"
#include "core/data/dataset_types.h"
#include "core/data/dense/data.h"

namespace redco {

class TokenCache;

// Rows to train on. A row stays valid for as long as `at` exists.
struct RowSource {
  int64_t count = 0;
  std::function<Row(int64_t index)> at;
  int64_t longest_row = 0;  // this and the next leave out the files of `eval_paths`
  int64_t longest_target = 0;
};

// Rows in file order. Copies share one mapping, which a Row points into, and any thread may read it.
class Dataset {
 public:
  // Without `held_out`, any held-out rows are those of `cache`.
  explicit Dataset(std::shared_ptr<const TokenCache> cache, std::shared_ptr<const TokenCache> held_out = nullptr);

  // Of a user's own module. Without `held_out`, so large a share of the rows is held out, from all over them.
  Dataset(DenseData training, std::optional<DenseData> held_out, double eval_fraction);

  // A mixture, in each epoch of which every part has so many rows, and repeats itself to make them up.
  Dataset(std::vector<Dataset> parts, std::vector<int64_t> counts);

  const DatasetSummary& summary() const { return summary_; }
  int64_t rows() const { return summary_.totals.rows; }
  Row row(int64_t index) const;

  // Those of `eval_paths` or `eval_fraction`, which `row` never gives.
  int64_t held_out_rows() const { return summary_.held_out.rows; }
  Row held_out_row(int64_t index) const;

  // Reads no tokens, and keeps the mapping alive.
  RowLength row_length() const;
  RowSource row_source() const;

 private:
  friend uint64_t digest_of(const Dataset& dataset, Part part);

  std::shared_ptr<const TokenCache> cache_;
  std::shared_ptr<const TokenCache> held_out_;
  DatasetSummary summary_;
  DenseData dense_;  // these two take the place of the caches
  DenseData dense_held_out_;
  std::vector<Dataset> parts_;  // and so do these two
  std::vector<int64_t> counts_;
};

// Maps the cache, after filling it if need be. Many processes may call this at once: one works and the others wait.
// If that one is killed, the next goes on from the progress that it saved. `notify` hears of whatever was skipped or
// cut, on a cache hit too. It refuses data in which most targets have an unknown token, unless the options allow that.
Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify);

// Of all the rows in order, with the bytes of their images. No path has a part in it.
uint64_t digest_of(const Dataset& dataset, Part part = Part::training);
// What checkpoints of format 1 hold instead: of the totals, and of up to 1,024 rows from all over the data.
uint64_t format_1_digest_of(const Dataset& dataset, Part part = Part::training);

}  // namespace redco
