#include "core/models/model.h"

#include <array>

#include "core/base/text.h"

namespace redco {
namespace {

// Refuses a config whose flags contradict the model's kind. transformers reads them for every model.
Model checked_for_kind(Model model, const Config& config) {
  config.require_flag("is_encoder_decoder", model.kind == ModelKind::encoder_decoder);
  if (model.kind == ModelKind::decoder) {
    config.require_flag("is_causal", true);
    config.ignore("is_decoder");
  }
  return model;
}

// Any but NF4 is widened as it is read, by the names and shapes of its tensors alone.
std::optional<Nf4Settings> read_quantization(const Config& config, const Model& model) {
  if (!config.has("quantization_config")) return std::nullopt;
  const Config quantization = config.section("quantization_config");
  for (const std::string& key : quantization.keys()) quantization.ignore({key});
  const std::string method = quantization.text("quant_method", "bitsandbytes");
  if (method == "mxfp4" || method == "fp8") return std::nullopt;
  if (method != "bitsandbytes" || !quantization.flag("load_in_4bit", false)) {
    config.refuse("quantization_config",
                  "but of quantized weights, redco reads only MXFP4, FP8 and bitsandbytes' four bits. Use the model's "
                  "original weights.");
  }
  if (model.stores_inputs_first && !quantization.has("quantize_experts")) {
    config.refuse("quantization_config",
                  "and bitsandbytes saves this family's matrices turned. Use the model's original weights with "
                  "model.quantize: nf4, which gives the same values.");
  }
  if (quantization.text("bnb_4bit_quant_type", "fp4") != "nf4") return std::nullopt;
  return Nf4Settings{quantization.flag("bnb_4bit_use_double_quant", false),
                     quantization.flag("quantize_experts", false), quantization.texts("llm_int8_skip_modules")};
}

}  // namespace

bool Model::carries(std::string_view tensor) const {
  return std::ranges::any_of(carried_prefixes, [&](const std::string& prefix) { return tensor.starts_with(prefix); });
}

std::string Model::name_once_loaded(std::string name) const {
  for (const auto& [before, after] : renamed_parts) {
    if (const size_t at = name.find(before); at != std::string::npos) name.replace(at, before.size(), after);
  }
  return name;
}

Model read_model(const Config& config) {
  constexpr auto kArchitectures = std::to_array<std::pair<std::string_view, Model (*)(const Config&)>>({
      {"bart", read_bart},
      {"bert", read_bert},
      {"deepseek_v3", read_deepseek_v3},
      {"distilbert", read_distilbert},
      {"gemma2", read_gemma2},
      {"gemma3", read_gemma3},
      {"gemma3_text", read_gemma3_text},
      {"gemma4", read_gemma4},
      {"gemma4_text", read_gemma4_text},
      {"glm4_moe", read_glm4_moe},
      {"gpt2", read_gpt2},
      {"gpt_oss", read_gpt_oss},
      {"gptj", read_gptj},
      {"granite", read_granite},
      {"granitemoe", read_granitemoe},
      {"llama", read_llama},
      {"ministral3", read_ministral3},
      {"mistral", read_mistral},
      {"mistral3", read_mistral3},
      {"mixtral", read_mixtral},
      {"modernbert", read_modernbert},
      {"olmo3", read_olmo3},
      {"opt", read_opt},
      {"phi3", read_phi3},
      {"qwen2", read_qwen2},
      {"qwen3", read_qwen3},
      {"qwen3_5", read_qwen3_5},
      {"qwen3_5_moe", read_qwen3_5_moe},
      {"qwen3_5_moe_text", read_qwen3_5_moe_text},
      {"qwen3_5_text", read_qwen3_5_text},
      {"qwen3_moe", read_qwen3_moe},
      {"roberta", read_roberta},
      {"smollm3", read_smollm3},
      {"t5", read_t5},
      {"vit", read_vit},
      {"xlm-roberta", read_xlm_roberta},
  });

  const std::string type = config.text("model_type", "");
  std::vector<std::string> names;
  for (const auto& [name, read] : kArchitectures) {
    names.emplace_back(name);
    if (type != name) continue;
    Model model = checked_for_kind(read(config), config);
    model.nf4 = read_quantization(config, model);
    return model;
  }
  config.refuse("model_type", "which is not an architecture that redco has. These are: " + join(names, ", ") + ".");
}

void join_gpt_names(const Config& config) {
  config.join_names("hidden_size", "n_embd");
  config.join_names("num_attention_heads", "n_head");
  config.join_names("num_hidden_layers", "n_layer");
  config.join_names("max_position_embeddings", "n_positions");
}

Model plain_decoder(const std::string& family, const Embedding& words, const std::string& embedding, bool is_tied) {
  Model model{.family = family,
              .vocab_size = words.rows.size,
              .embedding = embedding,
              .has_own_head = !is_tied,
              .untying_json = R"({"tie_word_embeddings": false})",
              .classify = [words](const Scope& root, Value x, Dim classes) {
                return linear((root / "score").as_new_head(), x, {words.features}, {classes}, {words.deviation});
              }};
  if (is_tied) model.tied_names = {{embedding, kHeadTensor}};
  return model;
}

decltype(Model::classify_tokens) decoder_token_head(const Config& config, const std::string& name,
                                                    const Embedding& words, bool has_bias) {
  const float probability = config.probability({"classifier_dropout", "hidden_dropout"}, 0.1F);
  return [=](const Scope& root, Value x, Dim classes) {
    const Scope head = (root / name).as_new_head();
    return linear(head, dropout(head, x, probability), {words.features}, {classes}, {words.deviation, has_bias});
  };
}

}  // namespace redco
