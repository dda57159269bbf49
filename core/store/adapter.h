// A LoRA adapter's folder, as PEFT has it.
#pragma once

#include "core/spec/spec.h"

namespace redco {

constexpr std::string_view kAdapterConfigName = "adapter_config.json";
constexpr std::string_view kAdapterWeightsName = "adapter_model.safetensors";
// Ours: the base model's config with the job's changes and classes. A config.json would make it pass for a whole model.
constexpr std::string_view kAdaptedConfigName = "adapted_model_config.json";

// What opens the name of each tensor there, and what follows an adapted module's.
constexpr std::string_view kAdapterPrefix = "base_model.model.";
constexpr std::string_view kLoraASuffix = ".lora_A.weight";
constexpr std::string_view kLoraBSuffix = ".lora_B.weight";

inline bool is_low_rank(std::string_view tensor) {
  return tensor.ends_with(kLoraASuffix) || tensor.ends_with(kLoraBSuffix);
}

struct AdapterConfig {
  std::string base_model;
  std::optional<std::string> revision;
  std::optional<TaskKind> task;
  LoraSpec lora;
  bool has_inputs_first = false;  // in the base's matrices
  std::string base_digest;        // of a sample of the base's weights; ours, in a file of its own, and may be empty
};

bool holds_adapter(const Path& folder);

// A setting that changes the maths in a way that we lack is bad input.
AdapterConfig read_adapter_config(const Path& folder);
void write_adapter_config(const Path& folder, const AdapterConfig& config);

}  // namespace redco
