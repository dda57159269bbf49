#include "core/runtime/data_place.h"

#include "core/base/hash.h"
#include "core/base/random.h"

namespace redco {

std::vector<int64_t> next_rows(const BatchOrder& order, int64_t rows_seen) {
  BatchOrder one_by_one = order;
  one_by_one.global_batch_size = 1;
  std::vector<int64_t> rows(std::min(order.global_batch_size, order.rows - rows_seen % order.rows));
  for (int64_t& row : rows) row = rows_of_step(one_by_one, ++rows_seen).front();
  return rows;
}

int64_t step_at(const BatchOrder& order, int64_t rows_seen) {
  const int64_t batches_left = ceil_div(order.rows - rows_seen % order.rows, order.global_batch_size);
  return (rows_seen / order.rows + 1) * steps_per_epoch(order) - batches_left;
}

uint64_t digest_of(const Dataset& dataset, Part part) {
  const DatasetTotals& totals = part == Part::training ? dataset.summary().totals : dataset.summary().held_out;
  const int64_t samples = std::min<int64_t>(totals.rows, 1024);
  uint64_t digest = fold(fold(totals.rows, totals.tokens), totals.trained_tokens);
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t index = sample * totals.rows / samples;
    const Row row = part == Part::training ? dataset.row(index) : dataset.held_out_row(index);
    for (const std::span<const int32_t> ids : {row.input_ids, row.labels}) {
      digest = hash_bytes({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()}, digest);
    }
    if (!row.image.empty()) digest = hash_bytes(Path(row.image).filename().string(), digest);
  }
  return digest;
}

}  // namespace redco
