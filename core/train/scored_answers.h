// Samples answers to prompts, and scores them by the job's rewards. It runs on the rank that leads.
#pragma once

#include <deque>

#include "core/data/examples/encoder.h"
#include "core/job/job.h"
#include "core/run/metrics_log.h"
#include "core/runtime/runner.h"
#include "core/tasks/text_rewards.h"

namespace redco {

// A reward may pass over an answer, and its score is then a NaN. So is the sum, if all do.
struct ScoredAnswer {
  std::vector<int32_t> tokens;
  std::string text;         // without special tokens
  bool is_clipped = false;  // it has no end token
  std::vector<double> scores;
  double reward = 0;
};

// The means of the rewards and of the lengths, by TRL's names.
Measures measure_answers(const RolloutSpec& spec, std::span<const ScoredAnswer> answers);

// As JSON: the prompt's record, then `completion`, `completion_ids` and `more`, in the place of any columns so named.
std::string answered_record(const Row& prompt, const ScoredAnswer& answer, Datum::Map more = {});

class AnswerSampler {
 public:
  // The job outlives it.
  explicit AnswerSampler(const LoadedJob& job);

  // In groups, as `roll_out` gives them. `rows_before` numbers the prompts.
  std::vector<ScoredAnswer> sample(std::span<const Row> prompts, int64_t group_size, int64_t rows_before,
                                   const RunForward& run);

 private:
  // Turns a record and an answer into the tokens that a reward model was trained on.
  struct Judge {
    const LoadedJob& job;
    DatasetOptions options = options_without_files(job);
    TokenizerLoader loader{options.tokenizer};
    ColumnMatcher matcher{options, task_of(TaskKind::reward).data, Reading::queries};
    Classes no_classes;
    ExampleEncoder encoder{options, task_of(TaskKind::reward).data, no_classes, loader};

    explicit Judge(const LoadedJob& own) : job(own) {}
    std::vector<int32_t> tokens_for(const Row& prompt, const std::string& answer);
  };

  std::vector<double> score_by_model(int judge, std::span<const Row> prompts, std::span<const ScoredAnswer> answers,
                                     const RunForward& run);

  const LoadedJob& job_;
  Tokenizer tokenizer_;
  Collation collation_;
  std::vector<TextReward> text_rewards_;  // one for each reward, whatever its kind
  std::deque<Judge> judges_;
};

}  // namespace redco
