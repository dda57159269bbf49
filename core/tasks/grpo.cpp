// Group relative policy optimization (Shao and others, 2024), with TRL's default loss. core/train/rollout_recipe.cpp
// makes the rows that it trains on. It predicts as causal_lm does.
#include "core/tasks/grpo.h"

#include <cstring>

#include "core/base/text.h"
#include "core/data/examples/column_advice.h"
#include "core/ir/ops/fused/cross_entropy.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"
#include "core/tasks/inputs.h"
#include "core/tasks/request_forms.h"
#include "core/tasks/spelling.h"
#include "core/tasks/text_rewards.h"
#include "core/text/chat/messages.h"
#include "core/text/jinja/value.h"

namespace redco {
namespace grpo {
namespace {

constexpr const char* kAdvantagesInput = "advantages";
constexpr const char* kReferenceInput = "reference_logps";

std::string advise(const DataRecord& record, const ColumnMatcher& /*matcher*/) {
  const std::vector<std::string> texts = text_columns_of(record);
  return texts.empty() ? "" : fmt::format("Name the prompt's, as in dataset.columns: {{prompt: {:.40}}}", texts[0]);
}

// A record to predict for may also be one of causal_lm's.
Columns columns(const DatasetOptions& options, Reading reading) {
  Columns all{.wanted = "'prompt'", .usual = "'prompt'", .advise = advise};
  if (reading == Reading::queries) all = task_of(TaskKind::causal_lm).data.columns(options, reading);
  all.forms.push_back(prompt_form(Reading::queries));
  all.forms.push_back(with_chat_columns({Form::chat, {"messages"}, {}, {"tools", "system"}}));
  all.forms.push_back(instruction_form(Reading::queries));
  for (const char* name : {"question", "problem", "query"})
    all.forms.push_back(with_chat_columns({Form::prompt_and_completion, {spelling_of("prompt", name)}, {}, {"tools"}}));
  return all;
}

// JSON has no zero byte, so those fill the last word.
std::vector<int32_t> as_field(Datum::Map record) {
  const std::string json = repair_utf8(to_json(jinja::Value(Datum{std::move(record)}), {}));
  std::vector<int32_t> words(json.size() / sizeof(int32_t) + 1);
  std::memcpy(words.data(), json.data(), json.size());
  return words;
}

// Under our own names, and without any answer that a chat ends with.
Datum::Map request_in(const MatchedRecord& record) {
  Datum::Map request;
  for (const auto& [name, column] : record.columns) {
    request.push_back({std::string(name), column->datum});
    if (name != "messages") continue;
    Datum::List turns = list_in(*column, record.place, "a list of messages");
    if (read_messages(*column, record.place, record.ignored).back().role == "assistant") turns.pop_back();
    request.back() = {"prompt", {std::move(turns)}};
  }
  return request;
}

std::vector<Example> encode(const MatchedRecord& record, ExampleEncoder& encoder) {
  const std::vector<RewardSpec>& rewards = encoder.options().rewards;
  for (const RewardSpec& reward : rewards) check_reward_column(reward, record.whole->columns, record.place);
  Example prompt = encoder.encode_query(record);
  prompt.place = record.place;
  prompt.overlong_default = OverlongRule::drop;
  const bool has_model = std::ranges::any_of(rewards, [](const RewardSpec& reward) { return !reward.model.empty(); });
  prompt.extra_fields = {as_field(record.whole->columns), as_field(has_model ? request_in(record) : Datum::Map())};
  return only(std::move(prompt));
}

void fill_advantages(const InputSlot& slot) { std::ranges::fill(slot.values, slot.row.extra_fields[0][0]); }

void fill_reference(const InputSlot& slot) {
  if (slot.row.extra_fields.size() > 1) std::ranges::copy(slot.row.extra_fields[1], slot.values.begin());
}

std::vector<BatchInput> inputs(const Collation& collation) {
  std::vector<BatchInput> all = task_of(TaskKind::causal_lm).inputs(collation);
  all.push_back({{kAdvantagesInput, FieldType::real}, fill_advantages});
  all.push_back({{kReferenceInput, FieldType::real}, fill_reference});
  return all;
}

// Each batch of answers is trained on once, so PPO's ratio is 1 and is never clipped. Only its gradient counts.
Value loss(const Scope& root, const Model& model, BatchShape shape, const JobSpec& spec) {
  Graph& graph = root.graph();
  const auto of_tokens = [&](const char* name) {
    return head_tokens(input(graph, name, {DType::f32, main_stack(shape).grid()}), shape);
  };
  const Value hidden = head_tokens(run_body(root.without_dropout(), model, shape), shape);
  const Value advantages = of_tokens(kAdvantagesInput);
  const Value reference = of_tokens(kReferenceInput);
  graph.begin_block("lm_head", Block::Kind::loss);
  const Shape tokens = advantages.shape();
  const Value logits =
      scale(model.logits(root, hidden), static_cast<float>(1 / spec.generation.temperature.value_or(1)));
  const Value logps = -cross_entropy(logits, input(graph, kTargetsInput, {DType::i32, tokens}));
  if (!root.is_training()) output(kScoresOutput, logps);
  const Value weights = input(graph, kLossWeightsInput, {DType::f32, tokens});
  const Expr ratio = exp(logps - stop_gradient(logps));
  if (spec.beta.value_or(0) == 0) return sum_to(-advantages * ratio * weights, {});

  const Expr gap = where(less(0, weights), reference - logps, 0);
  const Value divergences = (exp(gap) - gap - 1) * ratio * weights;
  graph.results.push_back({"kl", sum_to(divergences, {}).id});
  return sum_to(spec.beta.value_or(0) * divergences - advantages * ratio * weights, {});
}

std::string show(const Row& row, int64_t number, const Spelling& spelling) {
  return fmt::format("--- row {}: {}\n{}{}{}\n--- the reward sees {}\n", number,
                     counted(std::ssize(row.input_ids), "token"), spelling.text_of(row.input_ids), kOpenMark,
                     kCloseMark, record_of(row));
}

}  // namespace
}  // namespace grpo

std::string_view record_of(const Row& prompt) { return reinterpret_cast<const char*>(prompt.extra_fields[0].data()); }

std::string_view request_of(const Row& prompt) { return reinterpret_cast<const char*>(prompt.extra_fields[1].data()); }

OwnedRow answered_row(std::span<const int32_t> prompt, std::span<const int32_t> answer, double advantage) {
  OwnedRow row{.input_ids = {prompt.begin(), prompt.end()}, .labels = std::vector(prompt.size(), kIgnoredLabel)};
  row.input_ids.insert(row.input_ids.end(), answer.begin(), answer.end());
  row.labels.insert(row.labels.end(), answer.begin(), answer.end());
  row.extra_fields.emplace_back(1, word_of(static_cast<float>(advantage)));
  return row;
}

Task grpo_task() {
  Task task = causal_lm_task();
  task.data.is_default = false;
  task.data.rolls_out = true;
  task.data.extra_fields = {{"record", FieldType::integer, Per::example},
                            {"request", FieldType::integer, Per::example}};
  task.data.columns = grpo::columns;
  task.data.encode = grpo::encode;
  task.data.finish_passage = nullptr;
  task.inputs = grpo::inputs;
  task.loss = nullptr;
  task.loss_by_spec = grpo::loss;
  task.usual_rate = 1e-6;
  task.usual_lora_rate = 1e-5;
  task.measure = nullptr;
  task.show = grpo::show;
  task.legend = "The model's own answers will be";
  return task;
}

}  // namespace redco
