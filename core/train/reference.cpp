#include "core/train/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/hash.h"
#include "core/device/share.h"
#include "core/job/step_batches.h"
#include "core/store/state_dict.h"

namespace redco {
namespace {

constexpr std::array kDataParts{Part::training, Part::held_out};

RowSource plain_rows(const Dataset& dataset, Part part) {
  if (part == Part::training) return dataset.row_source();
  return {dataset.held_out_rows(), std::bind_front(&Dataset::held_out_row, dataset)};
}

const Dataset& dataset_of(const LoadedJob& job) {
  if (!job.dataset) fail_internal("the job has no data");
  return *job.dataset;
}

// A file that cannot be read is as good as none.
Arrays read_reference(const Path& file) {
  try {
    return is_file(file) ? map_safetensors(file) : Arrays();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

// Each part's tensor is named by the digest of its rows.
Reference::Reference(const LoadedJob& job)
    : job_(job), dataset_(dataset_of(job)), texts_(task_of(job.task()).data.texts) {
  if (!task_of(job.task()).has_reference) return;
  const Arrays saved = read_reference(job.spec.output_dir / kReferenceName);
  for (const Part part : kDataParts) {
    std::vector<int32_t>& scores = scores_[static_cast<size_t>(part)];
    scores.assign(plain_rows(dataset_, part).count * texts_, word_of(NAN));
    const auto found = saved.find(digest_text(digest_of(dataset_, part)));
    if (scores.empty() || found == saved.end() || found->second.bytes.view.size() != std::span(scores).size_bytes())
      continue;
    std::memcpy(scores.data(), found->second.bytes.view.data(), found->second.bytes.view.size());
  }
}

std::array<std::vector<int64_t>, 2> Reference::lacking(std::span<const int64_t> training_rows) const {
  std::array<std::vector<int64_t>, 2> rows;
  const auto is_unknown = [&](size_t part, int64_t row) {
    return std::isnan(std::bit_cast<float>(scores_[part][row * texts_]));
  };
  if (scores_[0].empty()) return rows;
  std::ranges::copy_if(training_rows, std::back_inserter(rows[0]), std::bind_front(is_unknown, 0));
  for (int64_t row = 0; row < dataset_.held_out_rows(); ++row) {
    if (is_unknown(1, row)) rows[1].push_back(row);
  }
  return rows;
}

void Reference::take(const std::array<std::vector<int64_t>, 2>& rows, const RunForward& run,
                     const EvaluationProgress& progress) {
  Arrays arrays;
  for (const Part part : kDataParts) {
    const std::vector<int64_t>& wanted = rows[static_cast<size_t>(part)];
    std::vector<int32_t>& scores = scores_[static_cast<size_t>(part)];
    const RowSource source{std::ssize(wanted),
                           [&, all = plain_rows(dataset_, part)](int64_t index) { return all.at(wanted[index]); }};
    Collation collation = collation_of(job_, job_.shapes.evaluation.value_or(job_.data.shape));
    while (collation.rows_before < source.count) {
      progress(collation.rows_before, source.count);
      std::vector<Row> batch_rows;
      std::vector<RowPlace> places;
      const std::vector<float> found =
          run({ProgramKind::evaluation}, fill_batch(job_, source, collation, batch_rows, &places)).scores();
      for (const RowPlace& place : places) {
        const float* first = &found[place.row * collation.shape.examples_in_row() + place.examples_before];
        std::transform(first, first + texts_, &scores[wanted[collation.rows_before++] * texts_], word_of);
      }
    }
    if (scores.empty()) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(scores.data()), std::span(scores).size_bytes());
    arrays[digest_text(digest_of(dataset_, part))] = {find_number_type(&NumberType::name, "F32"),
                                                      {std::ssize(scores) / texts_, texts_},
                                                      {texts_, 1},
                                                      {bytes, nullptr}};
  }
  const Path file = job_.spec.output_dir / kReferenceName;
  const Path partial = Path(file) += ".partial";
  std::filesystem::remove(partial);
  write_safetensors(partial, arrays);
  File(partial, File::Mode::read).sync();
  rename_durably(partial, file);
}

void Reference::share(World& world) {
  if (!task_of(job_.task()).has_reference) return;
  for (std::vector<int32_t>& scores : scores_) scores = broadcast_value(world, scores);
}

RowSource Reference::rows(Part part) const {
  RowSource source = plain_rows(dataset_, part);
  const std::span<const int32_t> scores = scores_[static_cast<size_t>(part)];
  if (scores.empty()) return source;
  source.at = [at = source.at, scores, texts = texts_](int64_t index) {
    Row row = at(index);
    row.extra_fields.push_back(scores.subspan(index * texts, texts));
    return row;
  };
  return source;
}

}  // namespace redco
