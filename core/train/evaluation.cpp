#include "core/train/evaluation.h"

#include <algorithm>
#include <utility>

#include "core/base/text.h"
#include "core/job/step_batches.h"
#include "core/optim/optimizer.h"
#include "core/tasks/metrics.h"
#include "core/train/module_steps.h"
#include "core/train/prediction.h"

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

RowSource rows_to_evaluate(const Dataset& dataset) {
  if (dataset.held_out_rows() == 0) return dataset.row_source();
  return {dataset.held_out_rows(), std::bind_front(&Dataset::held_out_row, dataset)};
}

class Evaluation {
 public:
  Evaluation(const LoadedJob& job, const Dataset& dataset, const RunForward& run)
      : job_(job),
        task_(task_of(job.task())),
        source_(rows_to_evaluate(dataset)),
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
    loss_sum_ += static_cast<double>(results.scalars.at(kLossResult)) * static_cast<double>(batch.trained_tokens);
    trained_tokens_ += batch.trained_tokens;
    if (task_.tally != nullptr) task_.tally(batch, collation_.shape, results.scores(), tally_);
    if (scorer_) add_answers(rows, *scorer_);
  }

  Measures measures() const {
    const double loss = loss_sum_ / static_cast<double>(trained_tokens_);
    Measures measures{{"eval_loss", loss}};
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
        job_, std::ssize(questions), [&](int64_t index) { return questions[index].prompt; }, collation, run_,
        [&](int64_t index, const Prediction& prediction) { scorer.add(prediction.tokens, questions[index].answer); });
  }

  const LoadedJob& job_;
  const Task& task_;
  RowSource source_;
  const RunForward& run_;
  Collation collation_;

  double loss_sum_ = 0;
  int64_t trained_tokens_ = 0;
  Tally tally_;
  std::optional<AnswerScorer> scorer_;
  int64_t answered_ = 0;
};

}  // namespace

Measures evaluate_model(const LoadedJob& job, const RunForward& run, const EvaluationProgress& progress) {
  if (!job.dataset) fail_internal("the job has no data to evaluate on");
  if (job.model.module != nullptr) return evaluate_module(job, rows_to_evaluate(*job.dataset), run, progress);
  Evaluation evaluation(job, *job.dataset, run);
  while (evaluation.rows_done() < evaluation.row_count()) {
    if (!progress(evaluation.rows_done(), evaluation.row_count())) return {};
    evaluation.add_batch();
  }
  return evaluation.measures();
}

}  // namespace redco
