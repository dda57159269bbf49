#include "core/data/dataset.h"

#include <cmath>
#include <utility>

#include "core/base/hash.h"
#include "core/base/random.h"
#include "core/data/mixture.h"
#include "core/data/preparation/caching.h"
#include "core/data/preparation/scan.h"
#include "core/data/summary.h"
#include "core/spec/task_kind.h"

namespace redco {
namespace {

Dataset open_or_fill_caches(const DataSource& training, const Notify& notify) {
  std::shared_ptr<const TokenCache> cache;
  std::shared_ptr<const TokenCache> held_out;
  if (!training.options.eval_paths.empty()) {
    // The held-out files are smaller, so they come first and a mistake in them shows soon, unless they need the
    // classes.
    DataSource source = open_held_out_source(training, notify);
    if (training.task->has_classes()) {
      cache = open_or_fill_cache(training, notify);
      source = with_classes_of(cache->summary(), std::move(source));
    }
    held_out = open_or_fill_cache(source, notify);
  }
  return Dataset(cache != nullptr ? cache : open_or_fill_cache(training, notify), std::move(held_out));
}

// Dense rows are cut into as many even blocks as are held out, and one row of each is drawn. So no table is needed, and
// no period in the data shows in the choice.
struct HeldOutBlocks {
  int64_t all, count;

  int64_t start_of(int64_t block) const { return static_cast<int64_t>(__int128{block} * all / count); }
  int64_t held_out(int64_t block) const {
    return start_of(block) + static_cast<int64_t>(fold(0, block) % (start_of(block + 1) - start_of(block)));
  }
  int64_t trained(int64_t index) const {
    if (count == 0) return index;
    const auto block = static_cast<int64_t>((__int128{index + 1} * count - 1) / (all - count));
    return index + block + (index + block >= held_out(block) ? 1 : 0);
  }
};

}  // namespace

Dataset::Dataset(std::shared_ptr<const TokenCache> cache, std::shared_ptr<const TokenCache> held_out)
    : cache_(std::move(cache)), held_out_(std::move(held_out)), summary_(cache_->summary()) {
  if (held_out_ != nullptr) add_held_out(held_out_->summary(), summary_);
}

Dataset::Dataset(DenseData training, std::optional<DenseData> held_out, double eval_fraction)
    : dense_(std::move(training)), dense_held_out_(held_out.value_or(DenseData{})) {
  const int64_t all = dense_.rows->count();
  const int64_t taken =
      eval_fraction > 0 ? std::clamp<int64_t>(std::llround(eval_fraction * static_cast<double>(all)), 1, all) : 0;
  if (taken == all)
    fail_input("{}: dataset.eval_fraction leaves no row to train on", dense_.rows->files()[0].path.string());
  const auto totals_of = [](int64_t rows) {
    return DatasetTotals{.rows = rows, .tokens = rows, .trained_tokens = rows};
  };
  summary_ = {.task = TaskKind::module,
              .totals = totals_of(all - taken),
              .held_out = totals_of(held_out ? held_out->rows->count() : taken),
              .files = std::ssize(dense_.rows->files()),
              .longest_row = 1,
              .examples = all,
              .class_names = dense_.facts.class_names,
              .ignored_columns = dense_.facts.ignored_columns};
  for (const auto& [name, column] : dense_.rows->files()[0].columns) summary_.used_columns.push_back(name);
}

Dataset::Dataset(std::vector<Dataset> parts, std::vector<int64_t> counts)
    : summary_(mixed_summary(each_of(parts, &Dataset::summary), counts)),
      parts_(std::move(parts)),
      counts_(std::move(counts)) {}

Row Dataset::row(int64_t index) const {
  ensure(index < rows(), "row {} of {}", index, rows());
  if (!parts_.empty()) {
    const auto [part, before] = place_in_mixture(counts_, index);
    return parts_[part].row(before % parts_[part].rows());
  }
  if (dense_.rows != nullptr)
    return {.dense = dense_.rows.get(),
            .index = HeldOutBlocks{dense_.rows->count(), dense_.rows->count() - rows()}.trained(index)};
  return cache_->row(index);
}

Row Dataset::held_out_row(int64_t index) const {
  ensure(index >= 0, "held-out row {}", index);
  for (const Dataset& part : parts_) {
    if (index < part.held_out_rows()) return part.held_out_row(index);
    index -= part.held_out_rows();
  }
  if (dense_held_out_.rows != nullptr) return {.dense = dense_held_out_.rows.get(), .index = index};
  if (dense_.rows != nullptr)
    return {.dense = dense_.rows.get(), .index = HeldOutBlocks{dense_.rows->count(), held_out_rows()}.held_out(index)};
  return held_out_ != nullptr ? held_out_->row(index) : cache_->row(rows() + index);
}

RowLength Dataset::row_length() const {
  if (!parts_.empty())
    return mixed_lengths(each_of(parts_, &Dataset::row_length), each_of(parts_, &Dataset::rows), counts_);
  return [cache = cache_](int64_t row) { return cache == nullptr ? 1 : cache->row_length(row); };
}

RowSource Dataset::row_source() const {
  if (!parts_.empty()) return mixed_rows(each_of(parts_, &Dataset::row_source), counts_);
  if (dense_.rows != nullptr) return {rows(), std::bind_front(&Dataset::row, *this), 1};
  return {rows(), [cache = cache_](int64_t row) { return cache->row(row); }, cache_->summary().longest_row,
          cache_->summary().longest_target};
}

Dataset prepare_dataset(const DatasetOptions& options, const Notify& notify) {
  if (!options.mix.empty()) {
    refuse_training_on_held_out(options.mix);
    const std::vector<Dataset> parts = each_of(options.mix, [&](DatasetOptions part) {
      part.progress = options.progress;
      return prepare_dataset(part, notify);
    });
    return {parts, mixed_counts(options, each_of(parts, &Dataset::summary), notify)};
  }
  DataSource training = open_training_source(options, notify);
  Dataset dataset = open_or_fill_caches(training, notify);
  if (const std::optional<int64_t> length = longer_filling(training, dataset.summary())) {
    training.options.max_length = length;
    dataset = open_or_fill_caches(training, ignore_note);
  }
  report_left_out(dataset.summary(), options, notify);
  return dataset;
}

uint64_t digest_of(const Dataset& dataset, Part part) {
  if (!dataset.parts_.empty()) {
    uint64_t digest = 0;
    for (size_t index = 0; index < dataset.parts_.size(); ++index)
      digest = fold(fold(digest, digest_of(dataset.parts_[index], part)),
                    part == Part::training ? dataset.counts_[index] : 0);
    return digest;
  }
  if (part == Part::held_out && dataset.dense_held_out_.rows != nullptr) return dataset.dense_held_out_.facts.digest;
  if (dataset.dense_.rows != nullptr)
    return fold(dataset.dense_.facts.digest, part == Part::training ? dataset.rows() : dataset.held_out_rows());
  const bool is_apart = part == Part::held_out && dataset.held_out_ != nullptr;
  return is_apart ? dataset.held_out_->digest(Part::training) : dataset.cache_->digest(part);
}

uint64_t format_1_digest_of(const Dataset& dataset, Part part) {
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
