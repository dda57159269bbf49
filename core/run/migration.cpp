#include "core/run/migration.h"

#include "core/base/encoding.h"
#include "core/base/text.h"
#include "core/data/survey.h"
#include "core/tasks/task.h"

namespace redco {
namespace {

// Format 1 joined a prompt and a completion that were text without the chat template.
bool has_plain_prompts(DatasetOptions options) {
  const bool is_causal = options.task && task_of(*options.task).data.predicts_next_token;
  if (!is_causal || options.chat_template.text.empty()) return false;
  const std::string prompt = to_lower(options.columns.contains("prompt") ? options.columns["prompt"] : "prompt");
  options.chat_template = {};
  options.eval_paths.clear();
  try {
    return std::ranges::any_of(survey_dataset(options, ignore_note).summary.used_columns,
                               [&](const std::string& name) { return to_lower(trimmed(name)) == prompt; });
  } catch (const EncodingError&) {
    throw;
  } catch (const Error&) {
    return false;  // it holds chats
  }
}

void migrate_reading(JobSpec& spec, DataDepth depth, const JobIo& io) {
  if (has_plain_prompts(open_dataset_options(spec, io.hub))) spec.chat_template = "none";
  DatasetOptions options = open_dataset_options(spec, io.hub);
  options.progress = io.progress;
  if (depth == DataDepth::whole) {
    prepare_dataset(options, ignore_note);
  } else {
    survey_dataset(options, ignore_note);
  }
}

}  // namespace

void migrate_run(EarlierRun& earlier, DataDepth depth, const JobIo& io) {
  if (earlier.format != 1) return;
  JobSpec& spec = earlier.spec;
  spec.model.as_is = true;
  if (spec.lora.is_on()) spec.lora.trainable_token_indices.emplace();
  spec.dataset.ignore_columns = {"*"};
  spec.dataset.allow_unknown_tokens = true;
  spec.dataset.as_is = true;
  try {
    migrate_reading(spec, depth, io);
  } catch (const EncodingError&) {
    // Format 1 read what was not UTF-8 in this.
    if (spec.dataset.encoding) throw;
    spec.dataset.encoding = "windows-1252";
    migrate_reading(spec, depth, io);
  }
}

}  // namespace redco
