#include "core/data/survey.h"

#include "core/data/mixture.h"
#include "core/data/preparation/caching.h"
#include "core/data/preparation/scan.h"
#include "core/data/summary.h"

namespace redco {
namespace {

// Rows are sampled in runs, since each place in the index costs a read from the disk.
constexpr int64_t kSampledRuns = 100;
constexpr int64_t kRowsInRun = 1000;

// The summary is still called an estimate, since the survey has only the sample's rows.
void read_on_for_longest(const DataSource& source, DatasetSurvey& survey, const Notify& notify) {
  DatasetSummary& summary = survey.summary;
  const bool is_at_limit =
      source.task->texts * summary.longest_example >= summary.longest_row && !source.task->has_targets();
  if (!summary.estimated || !has_length_of_longest_example(source) || is_at_limit) return;
  notify("reading all of the data to find its longest example; with max_length, a sample is enough");
  const int64_t bytes = total_bytes(source.files);
  const auto show_progress = [&](const ScanState& state) {
    if (source.options.progress) source.options.progress(state.done_bytes, bytes);
    return true;
  };
  summary = scan_dataset(source, {.emit = [](Part, const Row&) {}, .after_chunk = show_progress});
  summary.estimated = true;
  survey.rows.longest_row = summary.longest_row;
  survey.rows.longest_target = summary.longest_target;
}

DatasetSurvey survey_files(const DataSource& source, int64_t sample_bytes) {
  DatasetSurvey survey;
  std::vector<int64_t>& lengths = survey.sampled_lengths;
  if (auto cache = find_cache(source)) {
    const Dataset dataset(std::move(cache));
    survey = {dataset.summary(), dataset.row_length(), {}, dataset.row_source()};
    const int64_t stride = std::max(kRowsInRun, ceil_div(dataset.rows(), kSampledRuns));
    for (int64_t first = 0; first < dataset.rows(); first += stride) {
      const int64_t end = std::min(first + kRowsInRun, dataset.rows());
      for (int64_t row = first; row < end; ++row) lengths.push_back(survey.row_length(row));
    }
  } else {
    const auto kept = std::make_shared<std::vector<OwnedRow>>();
    const EmitRow measure = [&](Part part, const Row& row) {
      if (part != Part::training) return;
      lengths.push_back(source.task->count_tokens(row));
      kept->emplace_back().append(row);
    };
    survey.summary = scan_dataset(source, {measure, sample_bytes});
    survey.rows = {std::ssize(*kept), [kept](int64_t index) { return kept->at(index).view(); },
                   survey.summary.longest_row, survey.summary.longest_target};
    if (!survey.summary.estimated) survey.row_length = [lengths](int64_t row) { return lengths.at(row); };
  }
  std::ranges::sort(lengths);
  return survey;
}

DatasetSurvey survey_parts(const DataSource& training, int64_t sample_bytes, LongestExample longest,
                           const Notify& notify) {
  const auto survey_of = [&](const DataSource& source) {
    DatasetSurvey survey = survey_files(source, sample_bytes);
    if (longest == LongestExample::of_all) read_on_for_longest(source, survey, notify);
    return survey;
  };
  DatasetSurvey survey = survey_of(training);
  if (!training.options.eval_paths.empty()) {
    add_held_out(survey_of(with_classes_of(survey.summary, open_held_out_source(training, notify))).summary,
                 survey.summary);
  }
  return survey;
}

DatasetSurvey mixed_survey(const DatasetOptions& options, const std::vector<DatasetSurvey>& parts,
                           const Notify& notify) {
  const std::vector<DatasetSummary> summaries = each_of(parts, &DatasetSurvey::summary);
  const std::vector<int64_t> counts = mixed_counts(options, summaries, notify);
  DatasetSurvey survey{.summary = mixed_summary(summaries, counts),
                       .rows = mixed_rows(each_of(parts, &DatasetSurvey::rows), counts)};
  for (const DatasetSurvey& part : parts)
    std::ranges::copy(part.sampled_lengths, std::back_inserter(survey.sampled_lengths));
  std::ranges::sort(survey.sampled_lengths);
  if (survey.summary.estimated) return survey;
  survey.row_length = mixed_lengths(each_of(parts, &DatasetSurvey::row_length),
                                    each_of(parts, [](const DatasetSurvey& part) { return part.rows.count; }), counts);
  return survey;
}

}  // namespace

DatasetSurvey survey_dataset(const DatasetOptions& options, const Notify& notify, int64_t sample_bytes,
                             LongestExample longest) {
  if (!options.mix.empty()) {
    refuse_training_on_held_out(options.mix);
    const auto survey_part = [&](const DatasetOptions& part) {
      return survey_dataset(part, notify, sample_bytes, longest);
    };
    return mixed_survey(options, each_of(options.mix, survey_part), notify);
  }
  DataSource training = open_training_source(options, notify);
  DatasetSurvey survey = survey_parts(training, sample_bytes, longest, notify);
  if (const std::optional<int64_t> length = longer_filling(training, survey.summary)) {
    training.options.max_length = length;
    const LengthBins lengths = survey.summary.lengths;
    survey = survey_parts(training, sample_bytes, longest, ignore_note);
    survey.summary.lengths = lengths;
  }
  report_left_out(survey.summary, options, notify);
  return survey;
}

void preview_dataset(const DatasetOptions& options, int64_t rows, const std::function<void(const Row& row)>& visit) {
  if (const int64_t parts = std::ssize(options.mix); parts > 0) {
    for (int64_t index = 0; index < parts; ++index)
      preview_dataset(options.mix[index], (rows + parts - 1 - index) / parts, visit);
    return;
  }
  int64_t seen = 0;
  const EmitRow emit = [&](Part part, const Row& row) {
    if (part == Part::training && seen++ < rows) visit(row);
  };
  scan_dataset(open_training_source(options, ignore_note),
               {.emit = emit, .after_chunk = [&](const ScanState&) { return seen < std::max<int64_t>(rows, 1); }});
}

}  // namespace redco
