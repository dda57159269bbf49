#include "core/job/step_batches.h"

#include <cmath>
#include <numeric>

#include "core/base/units.h"
#include "core/data/batching.h"
#include "core/tasks/collate.h"

namespace redco {
namespace {

int64_t token_room(BatchShape shape) { return shape.rows * (shape.length + shape.target_length); }

// The largest batch, made larger still. It stands for the rare ones that the sample has missed.
std::vector<RowSize> beyond_largest(const BatchSample& sample, const RowSource& rows) {
  constexpr double kGrowth = 1.25;
  const auto tokens_in = [](const std::vector<RowSize>& batch) {
    return std::transform_reduce(batch.begin(), batch.end(), int64_t{0}, std::plus{}, std::mem_fn(&RowSize::tokens));
  };
  std::vector<RowSize> batch = std::ranges::max(sample.batches, {}, tokens_in);
  // A sum of more rows varies less.
  const double growth = 1 + (kGrowth - 1) * std::min(1.0, std::sqrt(8 / static_cast<double>(batch.size())));
  for (RowSize& row : batch) {
    const auto grown = [&](int32_t size, int64_t most) {
      return static_cast<int32_t>(std::min(size * growth, static_cast<double>(most)));
    };
    const RowSize before = row;
    row.tokens = grown(row.tokens, rows.longest_row);
    row.target_tokens = grown(row.target_tokens, rows.longest_target);
    row.head_tokens = grown(
        row.head_tokens, row.target_tokens > 0 ? row.target_tokens : row.tokens - (before.tokens - before.head_tokens));
    row.squares *= std::pow(static_cast<double>(row.tokens) / std::max(before.tokens, 1), 2);
  }
  return batch;
}

// A batch with the longest of all the rows, if the sample has missed that. It would otherwise be padded to the limit.
std::optional<std::vector<RowSize>> with_longest_row(const BatchSample& sample, const RowSource& rows) {
  const auto is_longest = [&](const RowSize& row) {
    return row.tokens >= rows.longest_row && row.target_tokens >= rows.longest_target;
  };
  if (std::ranges::any_of(sample.batches, [&](const auto& batch) { return std::ranges::any_of(batch, is_longest); }))
    return std::nullopt;
  std::vector<RowSize> batch = sample.batches.back();
  RowSize& row = *std::ranges::max_element(batch, {}, &RowSize::tokens);
  row.tokens = static_cast<int32_t>(rows.longest_row);
  row.target_tokens = static_cast<int32_t>(rows.longest_target);
  row.head_tokens = row.target_tokens > 0 ? row.target_tokens : row.tokens;
  row.squares = std::pow(static_cast<double>(row.tokens), 2);
  return batch;
}

}  // namespace

int64_t usual_example_length(const DatasetSummary& data) {
  double tokens = 0;
  double squares = 0;
  for (const LengthBin& bin : data.lengths) {
    if (bin.examples == 0) continue;
    const auto length = static_cast<double>(std::min(bin.tokens / bin.examples, data.longest_row));
    tokens += static_cast<double>(bin.examples) * length;
    squares += static_cast<double>(bin.examples) * length * length;
  }
  return tokens == 0 ? 0 : std::llround(squares / tokens);
}

BatchSample sample_batches(const LoadedJob& job, const RowSource& rows) {
  constexpr int64_t kMostBatches = 256;
  constexpr int64_t kFewestBatches = 32;
  constexpr int64_t kMostRows = 16384;  // each may be a read from the disk
  constexpr double kMostTokens = 4e6;
  if (rows.count == 0 || job.model.kind == ModelKind::vision) return {};
  const Task& task = task_of(job.task());
  // Where the rows at hand are only some of the data, they stand for the others too.
  const BatchOrder order = batch_order(job.spec, job.data.summary.totals.rows);
  const int64_t steps = std::max(steps_per_epoch(order), kFewestBatches);
  const auto affordable =
      std::min(kMostRows / job.data.shape.rows, static_cast<int64_t>(kMostTokens / job.data.size.tokens_per_step));
  const int64_t count = std::min(steps, std::clamp(affordable, kFewestBatches, kMostBatches));
  Collation collation = collation_of(job, job.data.shape);
  BatchSample sample{.has_wide_head = task.data.has_wide_head(), .is_estimated = job.data.size.is_estimated};
  for (int64_t index = 0; index < count; ++index) {
    const int64_t before = index * steps / count;
    std::vector<Row> batch;
    for (const int64_t row : rows_of_step(order, 1 + before)) batch.push_back(rows.at(row % rows.count));
    collation.rows_before =
        before / steps_per_epoch(order) * order.rows + before % steps_per_epoch(order) * order.global_batch_size;
    sample.batches.push_back(measure_rows(task, batch, collation));
  }
  if (steps_per_epoch(order) > 1) {
    sample.batches.push_back(beyond_largest(sample, rows));
    if (auto rare = with_longest_row(sample, rows)) sample.batches.push_back(*std::move(rare));
  }
  sample.scale = job.data.size.tokens_per_step / sample.mean_tokens();
  return sample;
}

BatchShape evaluation_shape(const LoadedJob& job) {
  constexpr double kFullEnough = 0.9;
  constexpr double kUsualFilling = 0.97;
  const DatasetSummary& data = job.data.summary;
  const Task& task = task_of(job.task());
  const DatasetTotals& totals = data.held_out.rows > 0 && !task.has_reference ? data.held_out : data.totals;
  BatchShape shape = job.data.shape;
  const auto row_tokens = static_cast<double>(shape.length + shape.target_length);
  const double mean_tokens = static_cast<double>(totals.tokens) / static_cast<double>(totals.rows);
  if (job.spec.dataset.packing || task.data.reads_images() || task.compares_rows ||
      !(mean_tokens < kFullEnough * row_tokens))
    return shape;
  shape.packed = true;
  shape.usual_example = usual_example_length(data);
  shape.examples = std::min(shape.length, task.data.texts * static_cast<int64_t>(2 * row_tokens / mean_tokens));
  if (data.estimated) return shape;
  const auto rows = static_cast<int64_t>(std::ceil(static_cast<double>(totals.tokens) / row_tokens / kUsualFilling));
  shape.rows = ceil_div(rows, ceil_div(rows, shape.rows));
  return shape;
}

Batch fill_batch(const LoadedJob& job, const RowSource& source, const Collation& collation, std::vector<Row>& rows,
                 std::vector<RowPlace>* places) {
  const Task& task = task_of(job.task());
  const BatchShape shape = collation.shape;
  const bool joins_rows = shape.examples > 0 && !task.compares_rows;
  rows.clear();
  for (int64_t index = collation.rows_before, tokens = 0; index < source.count; ++index) {
    const Row row = source.at(index);
    tokens += task.data.count_tokens(row);
    if (std::ssize(rows) == shape.rows * (joins_rows ? shape.examples : 1) || tokens > token_room(shape)) break;
    rows.push_back(row);
  }
  if (!joins_rows) return collate(task, rows, collation);
  // Drops some rows until the rest fit, as they do at the latest with one for each row of the batch.
  const std::vector<RowSize> sizes = measure_rows(task, rows, collation);
  for (;; rows.resize(rows.size() - ceil_div(std::ssize(rows), 32))) {
    const std::optional<Packing> packing = pack_into(std::span(sizes).first(rows.size()), shape);
    if (!packing) continue;
    if (places != nullptr) *places = packing->places;
    return collate(task, rows, collation, packing->places);
  }
}

}  // namespace redco
