#include "core/job/model_files.h"

#include <set>

#include "core/ir/ops/fused/experts.h"
#include "core/store/sentence_files.h"
#include "core/store/state_dict.h"
#include "core/tasks/task.h"
#include "core/text/saved_tokenizer.h"

namespace redco {
namespace {

bool is_experts_module(const std::string& module) {
  return module.ends_with(".experts") || module.ends_with(kInnerWrapperSuffix);
}

AdapterConfig adapter_config_of(const LoadedJob& job) {
  AdapterConfig config = job.config.adapter;
  config.task_type = task_of(job.task()).peft_type;
  config.lora = job.spec.lora;
  std::vector<std::string> modules;
  for (const StateInfo& state : job.workload.states()) {
    if (state.name.ends_with(kTokenRowsSuffix)) {
      config.token_modules.push_back(state.name.substr(0, state.name.size() - kTokenRowsSuffix.size()));
    }
    if (state.name.ends_with(kLoraASuffix))
      modules.push_back(state.name.substr(0, state.name.size() - kLoraASuffix.size()));
  }
  // Programs that serve adapters know only lists of names. In a mixture, PEFT would take a last word such as down_proj
  // for the experts', and in a multimodal model for those of the other parts too.
  const bool needs_paths = job.model.module != nullptr || config.lora.layers_to_transform ||
                           job.model.router_aux_loss_coef || job.model.embedding.starts_with("model.language_model.");
  if (needs_paths || std::ranges::count(config.lora.target_modules, LoraSpec::kAllLinear) > 0) {
    std::set<std::string> names;
    for (const std::string& module : modules) {
      if (!is_experts_module(module)) names.insert(needs_paths ? module : module.substr(module.rfind('.') + 1));
    }
    config.lora.target_modules.assign(names.begin(), names.end());
    config.lora.target_parameters = adapted_stacks(job);
  }
  config.has_inputs_first = job.model.stores_inputs_first;
  return config;
}

// In transformers, a decoder finds each row's last token by the config's padding token, so it must be the tokenizer's.
std::optional<int64_t> padding_token_of(const LoadedJob& job, const Config& config) {
  const ListedToken* token = job.text.tokenizer_settings.find_named("pad_token");
  if (token != nullptr && token->id < job.model.vocab_size) return token->id;
  const std::optional<int64_t> configured = config.token("pad_token_id");
  return configured ? configured : std::optional<int64_t>(job.data.summary.end_token);
}

}  // namespace

std::vector<std::string> adapted_stacks(const LoadedJob& job) {
  const Graph& graph = job.workload.main();
  std::vector<std::string> stacks;
  for (const Node& node : graph.nodes) {
    const auto* op = node.op.get_if<Experts>();
    if (op == nullptr) continue;
    for (const auto& [is_adapted, position] :
         {std::pair{op->adapts_in, Experts::kInPosition}, {op->adapts_out, Experts::kOutPosition}}) {
      const Node& maker = graph.producer(node.inputs[position]);
      const Node& held = maker.inputs.empty() ? maker : graph.producer(maker.inputs[0]);
      if (is_adapted) stacks.push_back(job.model.name_once_loaded(graph.state_of(held)->name));
    }
  }
  return stacks;
}

DType model_dtype(const LoadedJob& job) { return job.spec.save_dtype.value_or(DType::f32); }

ModelFolderContents model_files(const LoadedJob& job) {
  ModelFolderContents contents{
      .config_json = job.config.json, .dtype = model_dtype(job), .generates = generates(job.task())};
  contents.source_folder = job.sources.folder_with(kGenerationConfigName);
  contents.end_token = job.data.summary.end_token;
  contents.end_of_turn_token = job.data.summary.end_of_turn_token;
  if (job.spec.lora.is_on()) contents.adapter = adapter_config_of(job);
  if (job.model.module != nullptr) return contents;
  const Config config(job.config.json, std::string(kConfigName));
  if (pools_text(job.task()) && job.model.kind == ModelKind::decoder) {
    contents.padding_token = padding_token_of(job, config);
  }
  contents.tokenizer = job.text.tokenizer.folder;
  contents.tokenizer_files = saved_tokenizer_files(job.text.tokenizer, job.text.tokenizer_settings,
                                                   job.text.saved_templates, config.text("model_type", ""));
  if (job.task() != TaskKind::embedding) return contents;
  const std::vector<StateInfo>& states = job.workload.states();
  const auto table = std::ranges::find(states, job.model.embedding, &StateInfo::name);
  const int64_t width = table == states.end() || !table->stored ? 0 : table->stored->tensor_sizes.back();
  contents.tokenizer_files.merge(
      sentence_files(job.sources.folder_with(kSentenceModulesName), job.model.kind == ModelKind::decoder, width));
  return contents;
}

void complete_weights(const LoadedJob& job, const Path& folder, std::optional<DType> dtype) {
  if (job.model.module != nullptr) complete_state_dict(folder, job.spec.model.path, job.sources.base->folder(), dtype);
}

void write_model_files(const LoadedJob& job, const Path& folder) { write_model_folder(folder, model_files(job)); }

}  // namespace redco
