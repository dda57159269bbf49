#include "core/models/harmless_keys.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <span>

namespace redco {
namespace {

// clang-format off
constexpr std::array kPatterns{
    // Where the file came from, and notes that other programs keep in it.
    "_*", "*_version", "name_or_path", "model_name", "base_model", "base_model_name_or_path", "license", "architectures",
    "finetuning_task", "is_llama_config", "unsloth*", "sbert_*", "sentence_transformers*", "transformers.js_config",
    "*_tp_plan", "*_pp_plan", "directionality", "neuron", "onnx*",
    // How it was trained or distilled.
    "predict_special_tokens", "replacing_rate", "student_*_layers", "save_step",
    // How PyTorch runs it.
    "dtype", "torch_dtype", "use_cache", "cache_implementation", "gradient_checkpointing*", "attn_implementation",
    "use_flash_attn", "use_flash_attention*", "pretraining_tp",
    "deterministic_flash_attn", "reference_compile", "sparse_pred*", "repad_logits_with_grad", "output_router_logits", "ep_size",
    "chunk_size_feed_forward", "return_dict*", "output_attentions",
    "output_hidden_states", "output_scores", "output_past", "torchscript", "use_bfloat16",
    "tf_legacy_loss", "keys_to_ignore_at_inference",
    // Tokens and lengths, which the tokenizer and the job decide.
    "*_token_id", "*_token_ids", "tokenizer_class", "tokenizer_padding_side", "model_max_length", "max_sequence_length",
    "max_seq_len", "max_seq_length", "seq_length", "n_ctx",
    // Generation, which has its own reader.
    "task_specific_params", "prefix", "max_length", "min_length", "max_new_tokens", "do_sample", "early_stopping",
    "num_beam*", "num_return_sequences", "temperature", "top_k", "top_p", "typical_p", "*_penalty",
    "*no_repeat_ngram_size", "bad_words_ids", "*suppress_tokens", "remove_invalid_values",
    "force_bos_token_to_be_generated", "*_cutoff", "*assistant_*", "target_lookbehind",
    // Heads: those for classes are read with the task, and redco lacks the rest.
    "id2label", "label2id", "num_labels", "problem_type", "classifier_dropout", "classif_dropout", "hidden_dropout",
    "token_classification_bias", "summary_*", "pooler_*"};

constexpr std::array kOtherArchitectures{
    // A size that mattered would show in the shapes of the weights.
    "vocab_size", "intermediate_size", "ffn_dim", "n_inner", "d_ff", "head_dim", "num_key_value_heads",
    "max_position_embeddings", "n_positions", "type_vocab_size", "max_window_layers", "n_special", "emb_size",
    "embedding_size",
    // These do not change what trained weights compute.
    "initializer_range", "initializer_factor", "init_std", "*dropout*", "*_pdrop"};
// clang-format on

bool matches_any(std::span<const char* const> patterns, const std::string& key) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return fnmatch(pattern, key.c_str(), 0) == 0; });
}

}  // namespace

bool is_harmless_key(const std::string& key) { return matches_any(kPatterns, key); }
bool is_harmless_leftover(const std::string& key) { return matches_any(kOtherArchitectures, key); }

}  // namespace redco
