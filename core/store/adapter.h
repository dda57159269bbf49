// A LoRA adapter's folder, as PEFT has it.
#pragma once

#include "core/spec/spec.h"

namespace redco {

constexpr std::string_view kAdapterConfigName = "adapter_config.json";
constexpr std::string_view kAdapterWeightsName = "adapter_model.safetensors";
// Ours: the base model's config with the job's changes and classes. A config.json would make it pass for a whole model.
constexpr std::string_view kAdaptedConfigName = "adapted_model_config.json";

constexpr std::string_view kBaseDigestName = "base_model_digest.txt";

// The prefix of each tensor's name in an adapter, and the suffixes that follow an adapted module's name.
constexpr std::string_view kAdapterPrefix = "base_model.model.";
constexpr std::string_view kLoraASuffix = ".lora_A.weight";
constexpr std::string_view kLoraBSuffix = ".lora_B.weight";
// PEFT wraps a module of experts once for each stack that it adapts. With two, this follows the first one's module.
constexpr std::string_view kInnerWrapperSuffix = ".base_layer";
constexpr std::string_view kTokenRowsSuffix = ".token_adapter.trainable_tokens_delta";  // whole rows, despite the name
constexpr std::string_view kMagnitudeSuffix = ".lora_magnitude_vector";                 // DoRA's length of each row
constexpr std::string_view kBaseNormsSuffix = ".base_norms";  // the same of the base's weight, which is never saved

inline bool is_row_norms(std::string_view tensor) {
  return tensor.ends_with(kMagnitudeSuffix) || tensor.ends_with(kBaseNormsSuffix);
}

inline bool is_low_rank(std::string_view tensor) {
  return tensor.ends_with(kLoraASuffix) || tensor.ends_with(kLoraBSuffix);
}

// Whether a tensor is a change to one of the base's, and not a whole weight.
inline bool adapts_another(std::string_view tensor) {
  return is_low_rank(tensor) || is_row_norms(tensor) || tensor.ends_with(kTokenRowsSuffix);
}

struct AdapterConfig {
  std::string base_model;  // a hub name, or absolute
  std::optional<std::string> revision;
  std::string task_type;  // PEFT's, such as CAUSAL_LM; may be empty
  LoraSpec lora;
  std::vector<std::string> token_modules;  // those with rows for the tokens of `lora`; only written
  bool has_inputs_first = false;           // in the base's matrices
  std::string base_digest;                 // ours, in a file of its own, and may be empty

  // Later releases have appended to the digest, so an older adapter's is a prefix of it.
  bool may_lie_over(std::string_view digest) const { return digest.starts_with(base_digest); }
};

bool holds_adapter(const Path& folder);

// A key that redco neither implements nor knows to be harmless is bad input.
AdapterConfig read_adapter_config(const Path& folder);

// A local base is recorded by its path relative to `folder`, so a staging folder must lie beside the final one.
void write_adapter_config(const Path& folder, const AdapterConfig& config);

// Makes a copy of an adapter's files name the base that the original does. It does nothing for a whole model.
void relocate_adapter(const Path& original, const Path& copy);

}  // namespace redco
