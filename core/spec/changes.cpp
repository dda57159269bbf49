#include "core/spec/changes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/spec/keys.h"

namespace redco {
namespace {

// Keys and sections. A key that is not named here may not change, which is the safe side for a new one. The
// keys on how the data is read may, since its digest shows whether any row has changed.
// clang-format off
constexpr auto kMayChange = std::to_array<std::string_view>({
    "devices", "deadline", "hosts", "backend", "full_determinism", "memory_per_device", "cluster", "cache_dir",
    "parallel", "tactics", "plan",
    "output_dir", "logging_steps", "report_to", "logged_prompts", "max_num_seqs", "num_generations_eval", "dataset.eval_split",
    "dataset.encoding", "dataset.ignore_columns", "dataset.allow_unknown_tokens", "dataset.as_is",
    "eval_steps", "dataset.eval_path", "load_best_model_at_end", "generation", "predict_with_generate",
    "eval_on_start", "metric_for_best_model", "greater_is_better", "early_stopping_patience",
    "save_steps", "save_total_limit", "keep_steps", "privacy.delta", "save_dtype", "max_restarts",
    "num_train_epochs", "max_steps", "max_tokens"});
// clang-format on

bool may_change(std::string_view key, const JobSpec& spec) {
  if (key.starts_with("generation.") && !spec.rollouts.rewards.empty()) return false;  // it makes the samples
  return std::ranges::count(kMayChange, key) + std::ranges::count(kMayChange, key.substr(0, key.find('.'))) > 0;
}

std::string on_one_line(std::string value) {
  if (!value.starts_with('\n')) return value;
  const bool is_list = value.starts_with("\n- ");
  const std::string_view separator = is_list ? "\n- " : "\n";
  value.erase(0, separator.size());
  for (size_t at = 0; (at = value.find(separator, at)) != std::string::npos;) value.replace(at, separator.size(), ", ");
  return is_list ? "[" + value + "]" : "{" + value + "}";
}

template <typename T>
void adopt(std::optional<T>& value, const std::optional<T>& settled) {
  if (!value) value = settled;
}

}  // namespace

void adopt_frozen_reading(JobSpec& spec, const JobSpec& frozen) {
  if (frozen.chat_template == "none") adopt(spec.chat_template, frozen.chat_template);
  adopt(spec.dataset.encoding, frozen.dataset.encoding);
  if (spec.dataset.ignore_columns.empty()) spec.dataset.ignore_columns = frozen.dataset.ignore_columns;
  spec.dataset.allow_unknown_tokens |= frozen.dataset.allow_unknown_tokens;
  spec.dataset.as_is |= frozen.dataset.as_is;
  if (spec.where("model.as_is").empty()) spec.model.as_is = frozen.model.as_is;
}

void adopt_frozen_defaults(JobSpec& spec, const JobSpec& frozen) {
  if (spec.model.path == frozen.model.path) adopt(spec.model.revision, frozen.model.revision);
  if (spec.teacher.path == frozen.teacher.path) adopt(spec.teacher.revision, frozen.teacher.revision);
  for (RewardSpec& reward : spec.rollouts.rewards) {
    const auto same = std::ranges::find(frozen.rollouts.rewards, reward.model, &RewardSpec::model);
    if (same != frozen.rollouts.rewards.end()) adopt(reward.revision, same->revision);
  }
  adopt_frozen_reading(spec, frozen);
  if (!spec.precision) spec.has_bf16_weights = frozen.has_bf16_weights;
  adopt(spec.precision, frozen.precision);
  adopt(spec.save_dtype, frozen.save_dtype);
  adopt(spec.learning_rate, frozen.learning_rate);
  adopt(spec.warmup_steps, frozen.warmup_steps);
  if (spec.lora.is_on()) adopt(spec.lora.trainable_token_indices, frozen.lora.trainable_token_indices);
}

std::vector<SpecChange> forbidden_changes(const JobSpec& frozen, const JobSpec& spec) {
  std::vector<SpecChange> changes;
  for (const SpecKey& key : spec_keys()) {
    // These two matter only through the scale that they give.
    if ((key.name == "lora.lora_alpha" || key.name == "lora.use_rslora") &&
        std::abs(frozen.lora.scale() - spec.lora.scale()) <= 1e-12 * spec.lora.scale())
      continue;
    if (!key.alias_of.empty() || may_change(key.name, spec) || key.write(frozen) == key.write(spec)) continue;
    changes.push_back({std::string(key.name), on_one_line(key.write(frozen)), on_one_line(key.write(spec))});
  }
  return changes;
}

}  // namespace redco
