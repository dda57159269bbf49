// The recipe of grpo: sample a group of answers to each prompt, score them, and train on each by how much better it is
// than its group.
#include <cmath>
#include <numeric>

#include "core/device/share.h"
#include "core/job/step_batches.h"
#include "core/tasks/grpo.h"
#include "core/train/recipe.h"
#include "core/train/scored_answers.h"

namespace redco {
namespace {

struct RewardSpread {
  double mean = 0;
  double deviation = 0;  // exactly 0 if all are the same
};

// Of the answers that have a reward.
RewardSpread spread_of(std::span<const ScoredAnswer> answers) {
  RewardSpread spread;
  double count = 0;
  double squares = 0;
  for (const ScoredAnswer& answer : answers) {
    if (std::isnan(answer.reward)) continue;
    const double before = answer.reward - spread.mean;
    spread.mean += before / ++count;
    squares += before * (answer.reward - spread.mean);
  }
  if (count > 1) spread.deviation = std::sqrt(squares / (count - 1));
  return spread;
}

double advantage_of(const ScoredAnswer& answer, RewardSpread group) {
  return std::isnan(answer.reward) ? 0 : (answer.reward - group.mean) / (group.deviation + 1e-4);
}

std::string logged_answer(const Row& prompt, const ScoredAnswer& answer, double advantage) {
  const Datum reward = std::isnan(answer.reward) ? Datum{} : Datum{answer.reward};
  return answered_record(prompt, answer, {{"reward", reward}, {"advantage", {advantage}}});
}

std::vector<Row> views_of(std::span<const OwnedRow> rows) {
  std::vector<Row> views;
  for (const OwnedRow& row : rows) views.push_back(row.view());
  return views;
}

class RolloutRecipe {
 public:
  RolloutRecipe(const LoadedJob& job, Runner& runner) : job_(job), runner_(runner) {
    if (runner.world().rank() == 0) sampler_.emplace(job);
  }

  StepReport run(const StepData& data, int64_t step, double learning_rate) {
    StepReport sampled;
    std::vector<OwnedRow> rows;
    runner_.lead([&](const RunForward& run) {
      const std::vector<ScoredAnswer> answers = sampler_.value().sample(data.rows, group_size_, data.rows_before, run);
      if (step == 1 && std::ranges::all_of(answers, [](const ScoredAnswer& each) { return std::isnan(each.reward); })) {
        throw OutsideFailure(
            fmt::format("{}every answer of the first step was scored null, so nothing would be learned; "
                        "have the command print numbers",
                        job_.spec.at("reward")));
      }
      sampled = describe_answers(data.rows, answers);
      rows = rows_to_train_on(data.rows, answers);
      if (job_.shapes.reference) add_reference(*job_.shapes.reference, rows, run);
    });
    rows = broadcast_value(runner_.world(), rows);
    Collation collation = collation_;
    collation.rows_before = data.rows_before * group_size_;
    ProgramBatch batch = collate_step(job_, runner_, views_of(rows), std::move(collation));
    const StepReport trained = run_step_program(runner_, batch, step, learning_rate, job_.spec.seed);
    sampled.loss = trained.loss;
    sampled.grad_norm = trained.grad_norm;
    sampled.others.insert(sampled.others.end(), trained.others.begin(), trained.others.end());
    return sampled;
  }

 private:
  std::span<const ScoredAnswer> group_of(std::span<const ScoredAnswer> answers, size_t prompt) const {
    return answers.subspan(prompt * group_size_, group_size_);
  }

  StepReport describe_answers(std::span<const Row> prompts, std::span<const ScoredAnswer> answers) const {
    StepReport report{.others = measure_answers(job_.spec.rollouts, answers)};
    double even_groups = 0;
    for (size_t prompt = 0; prompt < prompts.size(); ++prompt) {
      const RewardSpread spread = spread_of(group_of(answers, prompt));
      even_groups += spread.deviation == 0 ? 1 : 0;
      for (const ScoredAnswer& answer : group_of(answers, prompt)) {
        report.tokens += std::ssize(prompts[prompt].input_ids) + std::ssize(answer.tokens);
        report.trained_tokens += std::ssize(answer.tokens);
        if (std::cmp_less(prompt, job_.spec.rollouts.logged_prompts.value_or(1)))
          report.completions.push_back(logged_answer(prompts[prompt], answer, advantage_of(answer, spread)));
      }
    }
    report.others.emplace_back("reward_std", spread_of(answers).deviation);
    report.others.emplace_back("frac_reward_zero_std", even_groups / static_cast<double>(prompts.size()));
    return report;
  }

  // An answer with no advantage has no gradient, unless the loss has other terms. It is then left out, and the others'
  // advantages shrink, so that the mean is still over all the tokens.
  std::vector<OwnedRow> rows_to_train_on(std::span<const Row> prompts, std::span<const ScoredAnswer> answers) const {
    const bool needs_all = job_.shapes.reference || job_.model.router_aux_loss_coef;
    std::vector<std::pair<size_t, double>> kept;
    double tokens = 0;
    double kept_tokens = 0;
    for (size_t index = 0; index < answers.size(); ++index) {
      const double advantage = advantage_of(answers[index], spread_of(group_of(answers, index / group_size_)));
      tokens += static_cast<double>(answers[index].tokens.size());
      if (advantage == 0 && !needs_all && !(kept.empty() && index + 1 == answers.size())) continue;
      kept.emplace_back(index, advantage);
      kept_tokens += static_cast<double>(answers[index].tokens.size());
    }
    std::vector<OwnedRow> rows;
    for (const auto& [index, advantage] : kept)
      rows.push_back(answered_row(prompts[index / group_size_].input_ids, answers[index].tokens,
                                  advantage * kept_tokens / tokens));
    return rows;
  }

  void add_reference(BatchShape shape, std::vector<OwnedRow>& rows, const RunForward& run) const {
    const RowSource source{std::ssize(rows), [&](int64_t index) { return rows[index].view(); }};
    Collation collation = collation_;
    collation.shape = shape;
    while (collation.rows_before < source.count) {
      std::vector<Row> taken;
      std::vector<RowPlace> places;
      const std::vector<float> logps =
          run({ProgramKind::reference}, fill_batch(job_, source, collation, taken, &places)).scores();
      for (const RowPlace& place : places) {
        OwnedRow& row = rows[collation.rows_before++];
        const auto own = std::span(logps).subspan(place.row * shape.length + place.offsets[0], row.input_ids.size());
        std::ranges::transform(own, std::back_inserter(row.extra_fields.emplace_back()), word_of);
      }
    }
  }

  const LoadedJob& job_;
  Runner& runner_;
  const int64_t group_size_ = job_.spec.rollouts.group_size();
  const Collation collation_ = collation_of(job_, job_.data.shape);
  std::optional<AnswerSampler> sampler_;  // on rank 0
};

}  // namespace

Recipe rollout_recipe(const LoadedJob& job, Runner& runner) {
  return {[](std::span<const Row> /*rows*/, int64_t /*rows_before*/) { return std::vector<ProgramBatch>(); },
          std::bind_front(&RolloutRecipe::run, std::make_shared<RolloutRecipe>(job, runner))};
}

}  // namespace redco
