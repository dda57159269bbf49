#include "core/spec/foreign_keys.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <string>

namespace redco {
namespace {

using enum ForeignKey::Port;

// The first that lists a name counts.
// clang-format off
constexpr auto kForeignKeys = std::to_array<ForeignKey>({
    {"model_name_or_path model_name model_id base_model pretrained_model_name_or_path", "model.path", ""},
    {"lora_model_dir adapter_name_or_path", "model.path", ", which may be an adapter", by_rule},
    {"model_revision revision_of_model", "model.revision", ""},
    {"config_overrides overrides_of_model_config model_config", "model.config", ""},
    {"model_init_kwargs", "model.config", "", lose},
    {"load_in_4bit quantization_bit quantization_config", "model.quantize", ": nf4", by_rule},
    {"load_in_8bit", "", "frozen weights stay exact, and are offloaded if need be; model.quantize: nf4 takes four bits", lose},
    {"frozen_parameters freeze_modules freeze_layers", "model.freeze", ""},
    {"unfrozen_parameters freeze_trainable_*", "model.freeze", ", which names what is not trained", lose},
    {"tokenizer_name tokenizer_name_or_path tokenizer_path tokenizer_config", "tokenizer", ""},
    {"template", "chat_template", ", or nothing for the model's own", by_rule},
    {"special_tokens", "eos_token", " and added_tokens; no padding token is needed", by_rule},
    {"tokens add_tokens", "added_tokens", ""},
    {"teacher_model_name_or_path kd_teacher_model", "teacher.path", ""},

    {"datasets pretraining_dataset", "dataset", ", or dataset.mix for several", by_rule},
    {"dataset_name dataset_path train_file train_dataset data data_path data_files", "dataset.path", ""},
    {"dataset_dir", "dataset.path", ", which names the files with their folder", lose},
    {"dataset_config dataset_config_name", "dataset.name", ""},
    {"dataset_train_split", "dataset.split", ""},
    {"dataset_test_split", "dataset.eval_split", ""},
    {"max_samples max_train_samples", "dataset.split", ": train[:N]", by_rule},
    {"dataset_text_field text_column text_column_name", "dataset.columns", ": {text: NAME}", by_rule},
    {"validation_file eval_dataset", "dataset.eval_path", ""},
    {"test_datasets", "dataset.eval_path", " or dataset.eval_split", by_rule},
    {"val_set_size val_size validation_split_percentage", "dataset.eval_fraction", "", by_rule},
    {"sample_packing packing neat_packing", "dataset.packing", "", by_rule},
    {"train_on_inputs train_on_prompt assistant_only_loss completion_only_loss mask_history", "dataset.train_on", "", by_rule},
    {"default_system_message default_system", "dataset.system", ""},
    {"dataset_prepared_path tokenized_path", "cache_dir", "", drop},
    {"max_seq_length max_seq_len seq_length seq_len sequence_len sequence_length block_size cutoff_len "
     "model_max_length context_length", "max_length", ""},

    {"rl stage reward_model", "task", ", such as dpo or reward; most tasks are inferred from the columns", by_rule},
    {"rl_beta dpo_beta pref_beta", "beta", ""},
    {"pref_loss", "loss_type", ""},
    {"trl", "", "its members are keys of the job here", by_rule},
    {"reward_funcs reward_weights reward_model_name_or_path", "reward", ", as docs/rewards.md describes", lose},
    {"max_completion_length", "generation.max_new_tokens", ""},

    {"per_device_train_batch_size per_gpu_train_batch_size train_micro_batch_size_per_gpu micro_batch_size", "global_batch_size",
     ", the rows of one step over all devices; parallel.micro_batch_size caps the rows that one runs at a time", by_rule},
    {"gradient_accumulation_steps accumulate_grad_batches grad_accum_steps", "global_batch_size",
     " (rows on a device x devices x accumulation steps); redco accumulates as memory requires", by_rule},
    {"batch_size train_batch_size total_batch_size", "global_batch_size", ""},
    {"bf16 bfloat16", "precision", ": bf16 (or fp32)", drop},
    {"pure_bf16", "precision", ": bf16_true", by_rule},
    {"fp16 float16 tf32 mixed_precision torch_dtype dtype", "precision", ": bf16 or fp32; there is no fp16 training", drop},
    {"epochs num_epochs n_epochs max_epochs", "num_train_epochs", ""},
    {"steps train_steps train_iters max_iters num_training_steps max_train_steps total_steps", "max_steps", ""},
    {"train_tokens", "max_tokens", ""},
    {"lr max_lr peak_lr", "learning_rate", ""},
    {"optimizer", "optim", ": adamw, adamw_8bit, sgd or muon"},
    {"scheduler lr_scheduler lr_decay_style lr_schedule", "lr_scheduler_type", ""},
    {"cosine_min_lr_ratio", "lr_scheduler_kwargs.min_lr_rate", ", with lr_scheduler_type: cosine_with_min_lr"},
    {"warmup num_warmup_steps lr_warmup_iters lr_warmup_fraction warmup_iters", "warmup_steps", ""},
    {"beta1", "adam_beta1", ""},
    {"betas", "adam_beta1", " and adam_beta2", lose},
    {"beta2", "adam_beta2", ""},
    {"eps adam_eps", "adam_epsilon", ""},
    {"gradient_clipping clip_grad clip_grad_norm grad_clip gradient_clip_val", "max_grad_norm", ""},
    {"data_seed", "seed", ", which also fixes the order of the data", drop},

    {"use_peft peft_config adapter finetuning_type", "lora", "", by_rule},
    {"lora_r lora_rank", "lora.r", ""},
    {"lora_alpha", "lora.lora_alpha", ""},
    {"lora_dropout", "lora.lora_dropout", ""},
    {"lora_target lora_target_modules", "lora.target_modules", ""},
    {"lora_target_linear", "lora.target_modules", ": all-linear, which is the default", by_rule},
    {"lora_target_parameters", "lora.target_parameters", ""},
    {"lora_modules_to_save additional_target", "lora.modules_to_save", ""},
    {"peft_use_dora use_dora", "lora.use_dora", ""},
    {"peft_use_rslora use_rslora", "lora.use_rslora", ""},
    {"peft_layers_to_transform", "lora.layers_to_transform", ""},

    {"num_gpus gpus n_gpu num_devices num_processes nproc_per_node world_size", "devices", ""},
    {"num_nodes nnodes num_machines hostfile", "hosts", "", lose},
    {"use_cpu no_cuda device accelerator", "backend", ": cpu or cuda", drop},
    {"deepspeed zero_optimization zero_stage fsdp fsdp_* dp_shard_size dp_replicate_size", "parallel.zero",
     ": 1, 2 or 3, or nothing: the planner chooses how to shard", drop},
    {"tensor_model_parallel_size tensor_parallel_size tensor_parallel_degree tp_size tp", "parallel.tensor", "", drop},
    {"pipeline_model_parallel_size pipeline_parallel_size pipeline_parallel_degree pp_size pp", "parallel.pipeline", "", drop},
    {"data_parallel_size data_parallel_degree dp_size dp", "parallel.data", "", drop},
    {"expert_model_parallel_size expert_parallel_size expert_parallel_degree ep_size", "parallel.expert", "", drop},
    {"context_parallel_size context_parallel_degree cp_size sequence_parallel_degree", "parallel.context", "", drop},
    {"sequence_parallel", "parallel.sequence", "", drop},
    {"gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing recompute_granularity", "parallel.recompute",
     ": full, or nothing: the planner decides what to recompute", drop},
    {"offload_optimizer cpu_offload activation_offloading", "parallel.offload", "", drop},

    {"out_dir save_dir", "output_dir", ""},
    {"run_name", "output_dir", "", drop},
    {"log_interval steps_per_print log_every_n_steps", "logging_steps", ""},
    {"logging_strategy", "logging_steps", "", drop},
    {"eval_interval", "eval_steps", ""},
    {"evals_per_epoch", "eval_steps", "", by_rule},
    {"eval_strategy evaluation_strategy", "eval_steps", "", drop},
    {"save_interval", "save_steps", ""},
    {"save_strategy saves_per_epoch save_first_step save_only_model", "save_steps", "", drop},
    {"use_mlflow mlflow_*", "report_to", ": mlflow, with MLFLOW_TRACKING_URI in the environment", lose},
    {"wandb_* use_wandb", "", "Weights & Biases reads the run's TensorBoard files; see docs/commands.md", lose},
    {"resume_from_checkpoint auto_resume_from_checkpoints", "", "the same command resumes a run, and --resume-from branches off one", lose},
    {"push_to_hub hub_model_id hub_strategy", "", "upload the model folder in output_dir after the run", lose},
    {"hub_token token hf_use_auth_token", "", "set HF_TOKEN in the environment", drop},
    {"neftune_noise_alpha loraplus_lr_ratio label_smoothing_factor qat relora*", "", "redco has no such thing", lose},
    {"plugins", "", "redco has no plug-ins, and needs none for speed or memory", lose},

    {"overwrite_output_dir", "", "--restart moves an earlier run aside", drop},
    {"logging_dir use_tensorboard plot_loss eval_table_* eval_max_new_tokens log_completions debug", "", "a run writes metrics.jsonl and TensorBoard's files in output_dir", drop},
    {"attn_implementation attention *_attention flash_attn* use_flash_attn torch_compile* *liger* cut_cross_entropy "
     "chunked_cross_entropy lora_*_kernel *unsloth* lora_fan_in_fan_out use_vllm vllm* precompute_ref_log_probs", "", "redco picks its own kernels", drop},
    {"dataloader_num_workers dataloader_pin_memory dataloader_prefetch_factor preprocessing_num_workers dataset_num_proc dataset_processes "
     "remove_unused_columns group_by_length pad_to_sequence_len eval_sample_packing overwrite_cache", "", "redco arranges the loading of data itself", drop},
    {"dataloader_drop_last", "", "the short last batch is always trained, at its true weight", drop},
    {"per_device_eval_batch_size eval_batch_size auto_find_batch_size device_map gpu_memory_limit", "", "the planner fits the job to the devices", drop},
    {"local_rank ddp_* distributed_type", "", "redco starts and joins its own ranks", drop},
    {"do_train do_eval do_predict", "", "the command says what to do", drop},
    {"save_safetensors", "", "weights are always saved as safetensors", drop},
    {"trust_remote_code", "", "redco runs no code from a model's repository", drop},
    {"model_type tokenizer_type tokenizer_use_fast is_*_derived_model num_labels resize_token_embeddings_to_32x eot_tokens", "", "the model's own files say that", drop},
    {"loss_watchdog_* strict", "", "a run stops by itself when its gradients are not finite", drop},
});
// clang-format on

}  // namespace

const ForeignKey* find_foreign_key(std::string_view name) {
  std::string word(name);
  std::ranges::replace(word, '-', '_');
  for (const ForeignKey& key : kForeignKeys) {
    std::istringstream names{std::string(key.theirs)};
    for (std::string pattern; names >> pattern;) {
      if (::fnmatch(pattern.c_str(), word.c_str(), 0) == 0) return &key;
    }
  }
  return nullptr;
}

}  // namespace redco
