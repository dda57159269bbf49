// A job with every default settled, as plain values. One process resolves it, and sends it to the ranks.
#pragma once

#include "core/data/dataset_types.h"
#include "core/import/settings.h"
#include "core/plan/plan_json.h"
#include "core/spec/task_kind.h"
#include "core/store/adapter.h"
#include "core/text/chat/templates.h"
#include "core/text/tokenizer_settings.h"
#include "core/workload/workload.h"

namespace redco {

// The model as the job runs it: with its task's head, and rows for any added tokens.
struct ModelConfig {
  std::string json;                            // its config.json
  AdapterConfig adapter;                       // the base's name and revision are set for any model
  std::vector<std::string> class_names;        // of its head, if it has one
  std::vector<std::string> saved_class_names;  // of the head in its files
  int64_t base_vocab_size = 0;                 // before any tokens were added
  bool may_leave_tensors = false;              // unread, since the job or the adapter has chosen so
  ModuleSettings module;                       // for a user's own, which has no config.json
};

// What turns text into tokens.
struct TextConfig {
  TokenizerSource tokenizer;
  TokenizerSettings tokenizer_settings;
  ChatTemplateSource chat_template;
  ChatTemplates saved_templates;  // none if the tokenizer's own are kept
};

// What was asked of the data, before its answers were written into the spec. The same request finds the same token
// cache, so a host that has the cache does not tokenize again.
struct DataRequest {
  std::optional<TaskKind> task;
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_target_length;
  std::vector<std::string> class_names;  // those of the model's own head
  bool is_held_out_alone = false;        // any files of dataset.eval_path take the place of the rest
};

struct DataConfig {
  DataRequest request;
  DatasetSummary summary;    // empty for a job that reads no dataset
  bool is_prepared = false;  // all the rows are in the token cache; a dry run has only a sample
  uint64_t digest = 0;       // of the prepared rows
  BatchShape shape;          // the largest batch
  RunSize size;

  bool has_rows() const { return summary.totals.rows > 0; }
};

struct ResolvedJob {
  JobSpec spec;  // a key that is still unset is off, or is the planner's to choose
  ModelConfig config;
  TextConfig text;
  DataConfig data;
  WorkloadShapes shapes;
  std::vector<ResolvedJob> frozen;  // its teacher, or its reward models

  TaskKind task() const { return spec.task.value_or(TaskKind::causal_lm); }
};

}  // namespace redco
