#include "core/spec/advice.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/keys.h"

namespace redco {
namespace {

struct Advice {
  std::string_view theirs;  // keys, with spaces between them
  std::string_view ours;    // the key to write instead, if there is one
  std::string_view detail;  // follows our key, or says why none is needed
};

// From transformers' Trainer, TRL, PEFT, Accelerate, DeepSpeed, Megatron, axolotl, LLaMA-Factory and torchtune.
constexpr auto kAdvice = std::to_array<Advice>({
    {"per_device_train_batch_size per_gpu_train_batch_size train_micro_batch_size_per_gpu micro_batch_size",
     "global_batch_size",
     ", the rows of one step over all devices; parallel.micro_batch_size caps the rows that one runs at a time"},
    {"gradient_accumulation_steps accumulate_grad_batches grad_accum_steps", "global_batch_size",
     " (rows on a device x devices x accumulation steps); redco accumulates as memory requires"},
    {"batch_size train_batch_size total_batch_size", "global_batch_size", ""},
    {"bf16 bfloat16", "precision", ": bf16 (or fp32)"},
    {"pure_bf16", "precision", ": bf16_true"},
    {"fp16 float16 tf32 mixed_precision torch_dtype dtype", "precision", ": bf16 or fp32; there is no fp16 training"},
    {"model_name_or_path model_name model_id base_model pretrained_model_name_or_path", "model", ""},
    {"model_revision revision_of_model", "model.revision", ""},
    {"config_overrides overrides_of_model_config model_config model_init_kwargs", "model.config", ""},
    {"tokenizer_name tokenizer_name_or_path tokenizer_path tokenizer_config", "tokenizer", ""},
    {"datasets dataset_name dataset_path dataset_dir train_file train_dataset data data_path data_files", "dataset",
     ": a local file, folder, glob or list of them"},
    {"dataset_text_field text_column text_column_name", "dataset.columns", ": {text: NAME}"},
    {"validation_file eval_dataset test_datasets", "dataset.eval_path", ""},
    {"val_set_size val_size validation_split_percentage", "dataset.eval_fraction", ""},
    {"sample_packing", "dataset.packing", ""},
    {"train_on_inputs train_on_prompt assistant_only_loss completion_only_loss", "dataset.train_on", ""},
    {"dataset_prepared_path tokenized_path", "cache_dir", ""},
    {"max_seq_length max_seq_len seq_length seq_len sequence_len sequence_length block_size cutoff_len "
     "model_max_length context_length",
     "max_length", ""},
    {"epochs num_epochs n_epochs max_epochs", "num_train_epochs", ""},
    {"steps train_steps train_iters max_iters num_training_steps max_train_steps total_steps", "max_steps", ""},
    {"train_tokens", "max_tokens", ""},
    {"lr max_lr peak_lr", "learning_rate", ""},
    {"optimizer", "optim", ": adamw, adamw_8bit, sgd or muon"},
    {"scheduler lr_scheduler lr_decay_style lr_schedule", "lr_scheduler_type", ""},
    {"cosine_min_lr_ratio", "lr_scheduler_kwargs.min_lr_rate", ", with lr_scheduler_type: cosine_with_min_lr"},
    {"warmup num_warmup_steps lr_warmup_iters lr_warmup_fraction warmup_iters", "warmup_steps", ""},
    {"beta1 betas", "adam_beta1", " and adam_beta2"},
    {"beta2", "adam_beta2", ""},
    {"eps adam_eps", "adam_epsilon", ""},
    {"gradient_clipping clip_grad clip_grad_norm grad_clip gradient_clip_val", "max_grad_norm", ""},
    {"data_seed", "seed", ", which also fixes the order of the data"},
    {"num_gpus gpus n_gpu num_devices num_processes nproc_per_node world_size", "devices", ""},
    {"num_nodes nnodes num_machines hostfile", "hosts", ""},
    {"use_cpu no_cuda device accelerator", "backend", ": cpu or cuda"},
    {"deepspeed zero_optimization zero_stage fsdp fsdp_config", "parallel.zero",
     ": 1, 2 or 3, or nothing: the planner chooses how to shard"},
    {"tensor_model_parallel_size tensor_parallel_size tensor_parallel_degree tp_size tp", "parallel.tensor", ""},
    {"pipeline_model_parallel_size pipeline_parallel_size pipeline_parallel_degree pp_size pp", "parallel.pipeline",
     ""},
    {"data_parallel_size data_parallel_degree dp_size dp", "parallel.data", ""},
    {"expert_model_parallel_size expert_parallel_size expert_parallel_degree ep_size", "parallel.expert", ""},
    {"context_parallel_size context_parallel_degree cp_size", "parallel.context", ""},
    {"sequence_parallel", "parallel.sequence", ""},
    {"gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing recompute_granularity",
     "parallel.recompute", ": full, or nothing: the planner decides what to recompute"},
    {"offload_optimizer cpu_offload", "parallel.offload", ""},
    {"use_peft peft_config adapter finetuning_type lora_r lora_rank lora_alpha lora_dropout lora_target "
     "lora_target_modules",
     "lora", ""},
    {"out_dir save_dir run_name", "output_dir", ""},
    {"log_interval steps_per_print log_every_n_steps logging_strategy", "logging_steps", ""},
    {"eval_strategy evaluation_strategy eval_interval evals_per_epoch", "eval_steps", ""},
    {"save_strategy save_interval saves_per_epoch", "save_steps", ""},
    {"overwrite_output_dir", "", "--restart moves an earlier run aside"},
    {"report_to logging_dir wandb_project wandb_entity wandb_name", "", "a run writes metrics.jsonl in output_dir"},
    {"attn_implementation flash_attention flash_attn use_flash_attn torch_compile use_liger_kernel", "",
     "redco picks its own kernels"},
    {"dataloader_num_workers dataloader_pin_memory preprocessing_num_workers dataset_num_proc remove_unused_columns "
     "group_by_length pad_to_sequence_len",
     "", "redco arranges the loading of data itself"},
    {"dataloader_drop_last", "", "the short last batch is always trained, at its true weight"},
    {"per_device_eval_batch_size eval_batch_size auto_find_batch_size device_map", "",
     "the planner fits the job to the devices"},
    {"local_rank ddp_backend ddp_timeout ddp_find_unused_parameters distributed_type", "",
     "redco starts and joins its own ranks"},
    {"do_train do_eval do_predict", "", "the command says what to do"},
    {"save_safetensors", "", "weights are always saved as safetensors"},
    {"trust_remote_code", "", "redco runs no code from a model's repository"},
    {"load_in_4bit load_in_8bit quantization_bit quantization_config", "model.quantize", ": nf4"},
    {"frozen_parameters freeze_modules freeze_layers", "model.freeze", ""},
    {"push_to_hub hub_model_id", "", "upload the model folder in output_dir after the run"},
    {"hub_token token", "", "set HF_TOKEN in the environment"},
});

struct Synonym {
  std::string_view theirs;
  std::string_view ours;
};

constexpr auto kSynonyms = std::to_array<Synonym>({
    {"adamw_torch", "adamw"},
    {"adamw_torch_fused", "adamw"},
    {"adamw_bnb_8bit", "adamw_8bit"},
    {"paged_adamw_8bit", "adamw_8bit"},
    {"float32", "fp32"},
    {"float16", "fp16"},
    {"bfloat16", "bf16"},
    {"gpu", "cuda"},
});

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

const Advice* find_advice(std::string_view name) {
  std::string word = fmt::format(" {} ", name);
  std::ranges::replace(word, '-', '_');
  const auto lists_it = [&](const Advice& advice) {
    return fmt::format(" {} ", advice.theirs).find(word) != std::string::npos;
  };
  const auto* found = std::ranges::find_if(kAdvice, lists_it);
  return found == kAdvice.end() ? nullptr : found;
}

// Every key and section.
std::vector<std::string> known_names() {
  std::vector<std::string> names;
  for (const SpecKey& key : spec_keys()) {
    names.emplace_back(key.name.substr(0, key.name.find('.')));
    names.emplace_back(key.name);
  }
  return names;
}

std::vector<std::string> keys_in(std::string_view section) {
  std::vector<std::string> words;
  for (const SpecKey& key : spec_keys()) {
    if (key.name.starts_with(fmt::format("{}.", section))) words.emplace_back(last_part(key.name));
  }
  return words;
}

// A misspelling of a key in the same section, or else a key that belongs in another.
std::optional<std::string> likely_key(std::string_view name) {
  const std::string_view word = last_part(name);
  const std::string_view section = name.substr(0, name.size() - word.size());
  for (const bool anywhere : {false, true}) {
    std::vector<std::string> names;
    std::vector<std::string> words;
    for (const std::string& known : known_names()) {
      if (!anywhere && known != fmt::format("{}{}", section, last_part(known))) continue;
      names.push_back(known);
      words.emplace_back(last_part(known));
    }
    if (const auto near = nearest_word(word, words)) return names[std::ranges::find(words, *near) - words.begin()];
  }
  return std::nullopt;
}

}  // namespace

void refuse_key(std::string_view name, std::string_view where) {
  const Advice* advice = find_advice(name.substr(0, name.find('.')));
  // In a section, another trainer's word counts only if no key of ours is near it.
  const std::optional<std::string> likely = likely_key(name);
  if (advice == nullptr && !likely) advice = find_advice(last_part(name));

  if (advice != nullptr && advice->ours.empty()) {
    fail_input("{}: '{}' is another trainer's key; remove it: {}", where, name, advice->detail);
  }
  if (advice != nullptr) {
    fail_input("{}: '{}' is another trainer's key; write {}{}", where, name, advice->ours, advice->detail);
  }
  if (likely) fail_input("{}: unknown key '{}'; did you mean '{}'?", where, name, *likely);
  const std::string_view section = name.substr(0, name.find('.'));
  if (is_section(section))
    fail_input("{}: unknown key '{}'; {} has {}", where, name, section, join(keys_in(section), ", "));
  fail_input("{}: unknown key '{}'; docs/spec.md lists the keys", where, name);
}

std::string_view usual_word(std::string_view word) {
  const auto* found = std::ranges::find(kSynonyms, word, &Synonym::theirs);
  return found == kSynonyms.end() ? word : found->ours;
}

}  // namespace redco
