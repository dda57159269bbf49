// An architecture with its config read: the functions that add it to a graph, and what a task must know of it.
#pragma once

#include <array>
#include <functional>

#include "core/data/model_kind.h"
#include "core/models/attention.h"

namespace redco {

constexpr const char* kHeadTensor = "lm_head.weight";
// What transformers calls a head for classes.
constexpr std::array<std::string_view, 2> kClassHeads{"classifier", "score"};

struct ImageGeometry {
  int64_t side = 0;  // in pixels
  int64_t patch_side = 0;

  static constexpr int64_t kChannels = 3;
  int64_t tokens() const {
    return 1 + (side / patch_side) * (side / patch_side);
  }  // the patches, after the class token
  int64_t patch_size() const { return kChannels * patch_side * patch_side; }
};

// How its frozen linear weights are held, in the terms of transformers' BitsAndBytesConfig.
struct Nf4Settings {
  bool has_byte_scales = true;  // double quantization
  bool includes_experts = true;
  std::vector<std::string> skipped_modules;  // besides the heads
};

// The `quantization_config` that `model.quantize` stands for.
constexpr const char* kNf4ConfigJson = R"({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true,
    "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": true, "quantize_experts": true}})";

struct Module;

struct Model {
  ModelKind kind = ModelKind::decoder;
  std::shared_ptr<const Module> module;  // a user's own, which has none of the functions below
  // transformers' class for a task is the family and the task's ending, such as "Bert" and "ForMaskedLM".
  std::string family;
  std::map<std::string, std::string> renamed_classes;  // the exceptions to that
  int64_t vocab_size = 0;
  int64_t max_positions = 0;
  int32_t first_position = 0;  // of an example's first token
  int32_t start_token = 0;     // the decoder of an encoder-decoder is fed this first
  int32_t padding_token = 0;   // and this in place of a label that is not trained
  ImageGeometry image;

  bool stores_inputs_first = false;          // its layers' matrices are [in, out], as GPT-2's are
  bool stores_experts_inputs_first = false;  // likewise, as GPT-OSS's are
  // Files saved from the model without its head lack this at the start of their names.
  std::string base_prefix;
  std::string embedding;      // the name of the table of tokens, if it reads any
  bool has_own_head = false;  // the logits come from kHeadTensor, and not from that table
  // The config keys, as JSON, that untie the head from the embedding. Empty if it cannot be untied.
  std::string untying_json;
  // From our name of a tied tensor to the other names under which files may keep it.
  std::multimap<std::string, std::string> tied_names;

  // Parts of names that transformers replaces, in this order, as it loads the files. Adapters have the new ones.
  std::vector<std::pair<std::string, std::string>> renamed_parts;
  std::string name_once_loaded(std::string name) const;

  // From the start of our names to another that files may have in its place.
  std::vector<std::pair<std::string, std::string>> other_prefixes;
  // The starts of the names of tensors that are never run, and are saved as they were found.
  std::vector<std::string> carried_prefixes;
  bool carries(std::string_view tensor) const;

  std::optional<Nf4Settings> nf4;
  std::string never_quantized;                 // a module that transformers leaves as it is
  std::optional<double> router_aux_loss_coef;  // the config's, if it is a mixture of experts
  bool is_recurrent = false;  // in generation, some layers keep a state in the place of keys and values
  bool pools_mean = false;    // a text's class comes from the mean of its tokens

  std::function<Value(const Scope& root, const Tokens& tokens)> body;  // to [batch, seq, hidden]
  std::function<Value(const Scope& root, const Tokens& tokens, const Source& source)> decoder;  // after an encoder
  std::function<Value(const Scope& root, Value hidden)> logits;  // from `hidden` to `vocab`
  std::function<Value(const Scope& root, Value hidden, Dim classes)>
      classify;  // from one vector for each text; may be empty
  // From every token. Empty where transformers has no class for that.
  std::function<Value(const Scope& root, Value hidden, Dim classes)> classify_tokens;
};

// By the config's `model_type`.
Model read_model(const Config& config);

// What decoders have in common: their embedding, and their head for a text's class.
Model plain_decoder(const std::string& family, const Embedding& words, const std::string& embedding, bool is_tied);

// The `classify_tokens` that transformers gives a decoder: dropout, and a linear layer called `name`.
decltype(Model::classify_tokens) decoder_token_head(const Config& config, const std::string& name,
                                                    const Embedding& words, bool has_bias);

// GPT-2 and GPT-J have names of their own for the usual sizes, and take either.
void join_gpt_names(const Config& config);

// Each is in its family's file.
Model read_bart(const Config& config);
Model read_bert(const Config& config);
Model read_deepseek_v3(const Config& config);
Model read_distilbert(const Config& config);
Model read_gemma2(const Config& config);
Model read_gemma3(const Config& config);
Model read_gemma3_text(const Config& config);
Model read_gemma4(const Config& config);
Model read_gemma4_text(const Config& config);
Model read_glm4_moe(const Config& config);
Model read_gpt2(const Config& config);
Model read_gpt_oss(const Config& config);
Model read_gptj(const Config& config);
Model read_granite(const Config& config);
Model read_granitemoe(const Config& config);
Model read_llama(const Config& config);
Model read_ministral3(const Config& config);
Model read_mistral(const Config& config);
Model read_mistral3(const Config& config);
Model read_mixtral(const Config& config);
Model read_modernbert(const Config& config);
Model read_olmo3(const Config& config);
Model read_opt(const Config& config);
Model read_phi3(const Config& config);
Model read_qwen2(const Config& config);
Model read_qwen3(const Config& config);
Model read_qwen3_5(const Config& config);
Model read_qwen3_5_moe(const Config& config);
Model read_qwen3_5_moe_text(const Config& config);
Model read_qwen3_5_text(const Config& config);
Model read_qwen3_moe(const Config& config);
Model read_roberta(const Config& config);
Model read_smollm3(const Config& config);
Model read_t5(const Config& config);
Model read_vit(const Config& config);
Model read_xlm_roberta(const Config& config);

}  // namespace redco
