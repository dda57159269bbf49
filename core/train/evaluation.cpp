#include "core/train/evaluation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/text.h"
#include "core/job/step_batches.h"
#include "core/optim/optimizer.h"
#include "core/tasks/metrics.h"
#include "core/train/module_steps.h"
#include "core/train/prediction.h"
#include "core/train/reference.h"
#include "core/train/scored_answers.h"

namespace redco {
namespace {

// Compares texts if there is a tokenizer, and ids if not.
class AnswerScorer {
 public:
  AnswerScorer(const LoadedJob& job, const DecodingRules& rules) : end_tokens_(rules.end_tokens) {
    if (has_tokenizer(job.text.tokenizer)) tokenizer_.emplace(job.text.tokenizer);
  }

  void add(std::span<const int32_t> generated, std::span<const int32_t> answer) {
    for (std::span<const int32_t>* ids : {&generated, &answer}) {
      if (!ids->empty() && std::ranges::count(end_tokens_, ids->back()) > 0) *ids = ids->first(ids->size() - 1);
    }
    ++count_;
    if (!tokenizer_) return add_scores(std::ranges::equal(generated, answer), rouge_l(generated, answer));
    const std::string ours(trimmed(tokenizer_->decode_plainly(generated)));
    const std::string theirs(trimmed(tokenizer_->decode_plainly(answer)));
    add_scores(ours == theirs, rouge_l(ours, theirs));
  }

  void report(Measures& measures) const {
    measures.emplace_back("eval_exact_match", matches_ / count_);
    measures.emplace_back("eval_rouge_l", rouge_ / count_);
  }

 private:
  void add_scores(bool is_exact, double rouge) {
    matches_ += is_exact ? 1 : 0;
    rouge_ += rouge;
  }

  std::vector<int32_t> end_tokens_;
  std::optional<Tokenizer> tokenizer_;
  double count_ = 0, matches_ = 0, rouge_ = 0;
};

class Evaluation {
 public:
  Evaluation(const LoadedJob& job, RowSource rows, const RunForward& run)
      : job_(job),
        task_(task_of(job.task())),
        source_(std::move(rows)),
        run_(run),
        collation_(collation_of(job, job.shapes.evaluation.value_or(job.data.shape))) {
    if (!job.shapes.prediction.empty()) scorer_.emplace(job, collation_.decoding);
  }

  int64_t row_count() const { return source_.count; }
  int64_t rows_done() const { return collation_.rows_before; }

  void add_batch() {
    std::vector<Row> rows;
    const Batch batch = fill_batch(job_, source_, collation_, rows);
    collation_.rows_before += std::ssize(rows);
    ForwardResults results = run_({ProgramKind::evaluation}, batch);
    // The loss of examples with several texts is a mean over the rows, as are its other results.
    const auto weight = static_cast<double>(task_.data.texts > 1 ? std::ssize(rows) : batch.trained_tokens);
    for (const auto& [name, value] : results.scalars) sums_[name] += value * weight;
    weights_ += weight;
    if (task_.tally != nullptr) task_.tally(batch, collation_.shape, results.scores(), tally_);
    if (scorer_) add_answers(rows, *scorer_);
  }

  Measures measures() const {
    const double loss = sums_.at(kLossResult) / weights_;
    Measures measures{{"eval_loss", loss}};
    for (const auto& [name, sum] : sums_) {
      if (name != kLossResult) measures.emplace_back("eval_" + name, sum / weights_);
    }
    if (task_.measure != nullptr)
      std::ranges::move(task_.measure(loss, tally_, job_.config.class_names), std::back_inserter(measures));
    if (scorer_) scorer_->report(measures);
    return measures;
  }

 private:
  void add_answers(std::span<const Row> rows, AnswerScorer& scorer) {
    std::vector<Question> questions;
    for (const Row& row : rows) std::ranges::move(task_.questions(row), std::back_inserter(questions));
    Collation collation = collation_;
    collation.rows_before = std::exchange(answered_, answered_ + std::ssize(questions));
    predict_rows(
        task_, job_.shapes.prediction, std::ssize(questions), [&](int64_t index) { return questions[index].prompt; },
        collation, run_,
        [&](int64_t index, const Prediction& prediction) { scorer.add(prediction.tokens, questions[index].answer); });
  }

  const LoadedJob& job_;
  const Task& task_;
  RowSource source_;
  const RunForward& run_;
  Collation collation_;

  std::map<std::string, double> sums_;
  double weights_ = 0;
  Tally tally_;
  std::optional<AnswerScorer> scorer_;
  int64_t answered_ = 0;
};

// The loss is minus the reward, so that whatever watches a run for its loss watches that. Held-out prompts have numbers
// below any that training has, and so the same draws in each evaluation.
Measures evaluate_rollouts(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                           const EvaluationProgress& progress) {
  const RolloutSpec& spec = job.spec.rollouts;
  const int64_t group_size = spec.num_generations_eval.value_or(spec.group_size());
  const int64_t batch_rows = job.spec.global_batch_size * std::max<int64_t>(spec.group_size() / group_size, 1);
  AnswerSampler sampler(job);
  std::vector<ScoredAnswer> answers;
  for (int64_t first = 0; first < rows.count; first += batch_rows) {
    if (!progress(first, rows.count)) return {};
    std::vector<Row> prompts;
    for (int64_t index = first; index < std::min(first + batch_rows, rows.count); ++index)
      prompts.push_back(rows.at(index));
    std::ranges::move(sampler.sample(prompts, group_size, first - rows.count, run), std::back_inserter(answers));
  }
  Measures measures = measure_answers(spec, answers);
  for (auto& [name, value] : measures) name.insert(0, "eval_");
  measures.emplace(measures.begin(), "eval_loss", 0 - measures[0].second);
  return measures;
}

}  // namespace

Measures evaluate_model(const LoadedJob& job, const RunForward& run, const EvaluationProgress& progress) {
  const Reference reference(job);
  const Part part = reference.rows(Part::held_out).count > 0 ? Part::held_out : Part::training;
  std::vector<int64_t> training_rows(
      part == Part::training && task_of(job.task()).has_reference ? reference.rows(part).count : 0);
  std::iota(training_rows.begin(), training_rows.end(), 0);
  if (!reference.lacking(training_rows)[static_cast<size_t>(part)].empty()) {
    fail_input(
        "{}: this does not say how the model scored these rows before training, which {} compares with. Evaluate on "
        "the data that the run held out.",
        (job.spec.output_dir / kReferenceName).string(), name_of(job.task()));
  }
  return evaluate_rows(job, reference.rows(part), run, progress);
}

Measures evaluate_rows(const LoadedJob& job, const RowSource& rows, const RunForward& run,
                       const EvaluationProgress& progress) {
  if (job.model.module != nullptr) return evaluate_module(job, rows, run, progress);
  if (job.shapes.rollouts) return evaluate_rollouts(job, rows, run, progress);
  Evaluation evaluation(job, rows, run);
  while (evaluation.rows_done() < evaluation.row_count()) {
    if (!progress(evaluation.rows_done(), evaluation.row_count())) return {};
    evaluation.add_batch();
  }
  return evaluation.measures();
}

}  // namespace redco
