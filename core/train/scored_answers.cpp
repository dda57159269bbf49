#include "core/train/scored_answers.h"

#include <cmath>

#include "core/tasks/grpo.h"
#include "core/text/jinja/value.h"
#include "core/text/json.h"
#include "core/train/prediction.h"
#include "core/train/reward_command.h"

namespace redco {
namespace {

Datum::Map columns_in(std::string_view json) { return std::get<Datum::Map>(parse_json(json, "a record").value); }

// Of those that are no NaN.
template <typename ValueOf>
double mean_over(std::span<const ScoredAnswer> answers, const ValueOf& value_of) {
  double sum = 0;
  double count = 0;
  for (const ScoredAnswer& answer : answers) {
    const auto value = static_cast<double>(std::invoke(value_of, answer));
    sum += std::isnan(value) ? 0 : value;
    count += std::isnan(value) ? 0 : 1;
  }
  return sum / count;
}

}  // namespace

Measures measure_answers(const RolloutSpec& spec, std::span<const ScoredAnswer> answers) {
  Measures measures{{"reward", mean_over(answers, &ScoredAnswer::reward)}};
  for (size_t index = 0; index < spec.rewards.size(); ++index) {
    measures.emplace_back(fmt::format("rewards/{}/mean", spec.rewards[index].name),
                          mean_over(answers, [&](const ScoredAnswer& answer) { return answer.scores[index]; }));
  }
  measures.emplace_back("completions/mean_length",
                        mean_over(answers, [](const ScoredAnswer& answer) { return answer.tokens.size(); }));
  measures.emplace_back("completions/clipped_ratio", mean_over(answers, &ScoredAnswer::is_clipped));
  return measures;
}

std::string answered_record(const Row& prompt, const ScoredAnswer& answer, Datum::Map more) {
  Datum::List ids;
  for (const int32_t id : answer.tokens) ids.push_back({int64_t{id}});
  Datum::Map members{{"completion", {answer.text}}, {"completion_ids", {std::move(ids)}}};
  std::ranges::move(more, std::back_inserter(members));
  Datum::Map all = columns_in(record_of(prompt));
  for (Datum::Member& own : all) {
    if (std::ranges::count(members, own.name, &Datum::Member::name) > 0) own.name.insert(0, "data_");
  }
  std::ranges::move(members, std::back_inserter(all));
  return to_json(jinja::Value(Datum{std::move(all)}), {});
}

AnswerSampler::AnswerSampler(const LoadedJob& job)
    : job_(job), tokenizer_(job.text.tokenizer), collation_(collation_of(job, job.data.shape)) {
  for (const RewardSpec& reward : job.spec.rollouts.rewards) text_rewards_.emplace_back(reward, job.spec.at("reward"));
  // An answer may be empty.
  for (const LoadedJob& judge : job.frozen_jobs) judges_.emplace_back(judge).options.train_on = TrainedTurns::all;
}

// As a message, an answer is never taken for a list of them.
std::vector<int32_t> AnswerSampler::Judge::tokens_for(const Row& prompt, const std::string& answer) {
  const Path place = job.spec.model.path;
  DataRecord record{columns_in(request_of(prompt)), {&place}};
  const bool is_instruction = std::ranges::count(record.columns, "instruction", &Datum::Member::name) > 0;
  const Datum::Map turn{{"role", {std::string("assistant")}}, {"content", {answer}}};
  const bool is_turn = !is_instruction && !options.chat_template.text.empty();
  record.columns.push_back(
      {is_instruction ? "output" : "completion", is_turn ? Datum{Datum::List{{turn}}} : Datum{answer}});
  return encoder.task().encode_query(matcher.match(record, encoder.findings()), encoder).input.joined();
}

// The score is read at a text's end, so one that is too long loses its start.
std::vector<double> AnswerSampler::score_by_model(int judge, std::span<const Row> prompts,
                                                  std::span<const ScoredAnswer> answers, const RunForward& run) {
  const LoadedJob& model = judges_[judge].job;
  const std::vector<PredictionShape>& shapes = job_.shapes.rewards[judge];
  const int64_t longest =
      std::ranges::max(shapes, {}, [](const PredictionShape& each) { return each.shape.length; }).shape.length;
  std::vector<std::vector<int32_t>> texts;
  for (const ScoredAnswer& answer : answers)
    texts.push_back(judges_[judge].tokens_for(prompts[texts.size() * prompts.size() / answers.size()], answer.text));
  std::vector<double> scores;
  predict_rows(
      task_of(TaskKind::reward), shapes, std::ssize(texts),
      [&](int64_t index) { return Row{std::span(texts[index]).last(std::min(std::ssize(texts[index]), longest))}; },
      collation_of(model, {}),
      [&](ProgramName program, const Batch& batch) {
        return run({ProgramKind::reward, program.shape, judge}, batch);
      },
      [&](int64_t /*index*/, const Prediction& prediction) { scores.push_back(prediction.scores[0]); });
  return scores;
}

std::vector<ScoredAnswer> AnswerSampler::sample(std::span<const Row> prompts, int64_t group_size, int64_t rows_before,
                                                const RunForward& run) {
  if (!job_.shapes.steps.empty()) run({ProgramKind::rollout_weights}, {});
  collation_.rows_before = rows_before;
  const auto run_pass = [&](int pass, const Batch& batch) {
    return run({ProgramKind::rollout, 0, pass}, batch).scores();
  };
  std::vector<ScoredAnswer> answers;
  for (const std::vector<int32_t>& tokens :
       roll_out(prompts, group_size, job_.shapes.rollouts.value_or(RolloutShape{}), collation_, run_pass)) {
    const bool is_clipped = std::ranges::count(collation_.decoding.end_tokens, tokens.back()) == 0;
    answers.push_back({tokens,
                       tokenizer_.decode_plainly(std::span(tokens).first(tokens.size() - (is_clipped ? 0 : 1))),
                       is_clipped,
                       {},
                       NAN});
  }

  std::vector<Datum::Map> records;
  for (const Row& prompt : prompts) records.push_back(columns_in(record_of(prompt)));
  int judge = 0;
  for (const RewardSpec& reward : job_.spec.rollouts.rewards) {
    std::vector<double> scores;
    std::vector<std::string> lines;
    for (size_t index = 0; reward.model.empty() && index < answers.size(); ++index) {
      const std::string& text = answers[index].text;
      reward.command.empty()
          ? scores.push_back(text_rewards_[answers[index].scores.size()](records[index / group_size], text))
          : lines.push_back(answered_record(prompts[index / group_size], answers[index]));
    }
    if (!reward.command.empty()) scores = run_reward_command(reward, lines, job_.spec.at("reward"));
    if (!reward.model.empty()) scores = score_by_model(judge++, prompts, answers, run);
    for (size_t index = 0; index < answers.size(); ++index) {
      ScoredAnswer& answer = answers[index];
      if (!std::isnan(answer.scores.emplace_back(scores[index])))
        answer.reward = (std::isnan(answer.reward) ? 0 : answer.reward) + reward.weight * scores[index];
    }
  }
  return answers;
}

}  // namespace redco
