#include "core/job/job.h"

#include "core/base/encoding.h"
#include "core/job/job_data.h"
#include "core/job/module_job.h"
#include "core/store/model_folder.h"
#include "core/store/sentence_files.h"

namespace redco {
namespace {

// Its file as JSON, and the tables made from that. Those of BERT, RoBERTa, T5 and SmolLM2 take 10 to 16.
constexpr int64_t kTokenizerBytesPerFileByte = 20;

// The lists of a batch's rows, their sizes and their places, with room to grow.
constexpr int64_t kBytesPerPackedRow = 3 * sizeof(Row) + 2 * sizeof(RowSize) + 3 * sizeof(RowPlace);

int64_t loaded_tokenizer_bytes(const TokenizerSource& tokenizer) {
  std::error_code error;
  const auto file_bytes = static_cast<int64_t>(std::filesystem::file_size(tokenizer.folder / kPipelineFile, error));
  return error ? 0 : kTokenizerBytesPerFileByte * file_bytes;
}

// Each is named by its commit, so all hosts get the same files.
ModelSources reopen_sources(const ResolvedJob& job, const HubSettings& hub) {
  const ModelSpec& model = job.spec.model;
  if (model.path.empty()) return {};
  if (AdapterConfig known; model.is_module()) return open_module_sources(job.spec, known);
  const auto named = open_source(job.spec, "model", model.path, model.revision.value_or(""), hub);
  if (!holds_adapter(named->folder())) return {.base = named};
  const AdapterConfig& adapter = job.config.adapter;
  return {open_source(job.spec, "model", adapter.base_model, adapter.revision.value_or(""), hub), named};
}

DecodingRules decoding_rules(const LoadedJob& job) {
  DecodingRules rules = job.shapes.rollouts ? sampling_rules(job) : stated_decoding_rules(job);
  if (!job.shapes.rollouts) rules.max_new_tokens = job.shapes.prediction[0].shape.target_length;
  if (const ListedToken* end = job.text.tokenizer_settings.find(job.text.tokenizer.eos_token))
    rules.end_tokens.push_back(end->id);
  // As the saved model will have them.
  for (const std::optional<int32_t>& token : {job.data.summary.end_token, job.data.summary.end_of_turn_token}) {
    if (token) rules.end_tokens.push_back(*token);
  }
  return rules;
}

}  // namespace

LoadedJob load_job(ResolvedJob resolved, const HubSettings& hub) {
  LoadedJob job{std::move(resolved)};
  job.sources = reopen_sources(job, hub);
  job.text.tokenizer.folder = tokenizer_folder(job.spec, job.sources, hub);  // this host's cache may lie elsewhere
  job.model = job.spec.model.is_module() ? model_of_module(job.config.module)
                                         : read_model(Config(job.config.json, std::string(kConfigName)));
  adopt_loaded_names(job.task(), job.model);
  if (job.data.is_prepared && reads_dense_rows(job.spec)) {
    job.dataset = open_dense_dataset(job.spec, job.data.request, job.model, job.config.module, {hub});
  } else if (job.data.is_prepared) {
    const DatasetOptions options = with_data_files(options_without_files(job), job.spec.dataset, job.data.request, hub);
    job.dataset = prepare_dataset(options, ignore_note);
  }
  for (const ResolvedJob& frozen : job.frozen) job.frozen_jobs.push_back(load_job(frozen, hub));
  job.workload = workload_of(job);
  return job;
}

std::string role_of(const LoadedJob& job, size_t frozen) {
  return job.spec.teacher.path.empty() ? fmt::format("reward_{}", frozen + 1) : kTeacherRole;
}

DatasetOptions options_without_files(const LoadedJob& job) {
  return reading_options(job.spec, job.model, job.text, job.data.request);
}

DecodingRules sampling_rules(const LoadedJob& job) {
  GenerationSpec generation = job.spec.generation;
  generation.do_sample = true;
  generation.num_beams = 1;
  generation.top_k = generation.top_k.value_or(0);
  DecodingRules rules = read_decoding_rules(generation, "{}", "");
  rules.max_new_tokens = std::min(rules.max_new_tokens, job.model.max_positions - 1);
  rules.end_tokens = stated_decoding_rules(job).end_tokens;
  return rules;
}

Workload workload_of(const LoadedJob& job) {
  std::vector<FrozenModel> frozen;
  for (const LoadedJob& each : job.frozen_jobs) frozen.push_back({role_of(job, frozen.size()), each.model, each.spec});
  Workload workload = build_workload(job.model, job.spec, job.shapes, frozen);
  // Rank 0 turns predicted ids into text, and for a reward model that into ids again.
  if ((!job.shapes.prediction.empty() || job.shapes.rollouts) && job.model.module == nullptr)
    workload.host_bytes = loaded_tokenizer_bytes(job.text.tokenizer);
  for (size_t judge = 0; judge < job.shapes.rewards.size(); ++judge)
    workload.host_bytes += loaded_tokenizer_bytes(job.frozen_jobs[judge].text.tokenizer);
  if (job.shapes.evaluation)
    workload.host_bytes += job.shapes.evaluation->rows * job.shapes.evaluation->examples * kBytesPerPackedRow;
  return workload;
}

Queries read_queries(const LoadedJob& job, const Path& input, const Notify& notify) {
  return read_queries(options_without_files(job), input, notify);
}

DecodingRules stated_decoding_rules(const LoadedJob& job) {
  const Path folder = job.sources.folder_with(kGenerationConfigName);
  const Path file = folder / (folder.empty() ? kConfigName : kGenerationConfigName);
  return read_decoding_rules(job.spec.generation, folder.empty() ? job.config.json : read_text_file(file), file);
}

Collation collation_of(const LoadedJob& job, BatchShape shape) {
  const Model& model = job.model;
  Collation collation{.shape = shape,
                      .first_position = model.first_position,
                      .start_token = model.start_token,
                      .padding_token = model.padding_token,
                      .max_positions = model.max_positions,
                      .vocab_size = model.vocab_size,
                      .image = model.image,
                      .seed = static_cast<uint64_t>(job.spec.seed)};
  if (model.kind == ModelKind::vision) {
    collation.image_recipe = read_image_recipe(job.sources.folder_with("preprocessor_config.json"), model.image.side);
  }
  if (job.task() == TaskKind::embedding)
    collation.pooling_mode =
        read_pooling_mode(job.sources.folder_with(kSentenceModulesName), model.kind == ModelKind::decoder);
  collation.mask_token = job.data.summary.mask_token;
  collation.special_tokens = job.data.summary.special_tokens;
  if ((!job.shapes.prediction.empty() || job.shapes.rollouts) && generates(job.task()))
    collation.decoding = decoding_rules(job);
  return collation;
}

}  // namespace redco
