// Gemma 2 and Gemma 3 (Gemma Team, 2024 and 2025), which norm each branch before and after.
#include "core/models/gemma.h"

#include <cmath>

namespace redco {
namespace {

struct GemmaLayer {
  GroupedAttention attention;
  FeedForward feed_forward;
  RmsNorm norm;

  Value operator()(const Scope& layer, Value x, const Tokens& tokens) const {
    x = x + norm(layer / "post_attention_layernorm",
                 attention(layer / "self_attn", norm(layer / "input_layernorm", x), tokens));
    return x + norm(layer / "post_feedforward_layernorm",
                    feed_forward(layer / "mlp", norm(layer / "pre_feedforward_layernorm", x)));
  }
};

// Every `period`th layer has full attention.
void add_gemma_layers(Decoder& gemma, const Config& config, int64_t period, const Rope& sliding, const Rope& full) {
  config.require_flag("use_bidirectional_attention", false);
  gemma.attention.op.scale = static_cast<float>(1 / std::sqrt(config.positive_number("query_pre_attn_scalar", 256)));
  const auto slides = [&](int64_t layer) { return (layer + 1) % period != 0; };
  for (const int64_t window : read_layer_windows(config, gemma.layer_count, read_window(config, 4096), slides)) {
    GemmaLayer layer{gemma.attention.with_window(window), gemma.feed_forward, gemma.norm};
    layer.attention.rope = window > 0 ? sliding : full;
    gemma.layers.emplace_back(layer);
  }
}

}  // namespace

Decoder read_gemma_parts(const Config& config, int64_t default_vocab, int64_t default_layers, int64_t default_positions,
                         double default_cap) {
  Decoder gemma = read_decoder(config, {.vocab = default_vocab,
                                        .hidden = 2304,
                                        .ffn = 9216,
                                        .layers = default_layers,
                                        .heads = 8,
                                        .kv_heads = 4,
                                        .head_dim = 256,
                                        .positions = default_positions,
                                        .tied = true,
                                        .padding_row = 0,
                                        .activation_key = "hidden_activation",
                                        .activation = "gelu_pytorch_tanh",
                                        .rope = std::nullopt});
  gemma.read_attention_bias(config);
  gemma.embedding_scale = std::sqrt(static_cast<float>(gemma.words.features.size));
  gemma.logits_cap = read_soft_cap(config, "final_logit_softcapping", default_cap);
  config.ignore({"hidden_act", "sliding_window_size"});  // transformers reads neither
  return gemma;
}

float read_soft_cap(const Config& config, const char* key, double fallback) {
  return config.is_null(key) ? 0 : static_cast<float>(config.number(key, fallback));
}

Model read_gemma2(const Config& config) {
  Decoder gemma = read_gemma_parts(config, 256000, 26, 8192, 30);
  gemma.norm.is_offset = true;
  gemma.attention.op.soft_cap = read_soft_cap(config, "attn_logit_softcapping", 50);
  const Rope rope = read_rope(config, gemma.attention.head_dim.size, {.positions = gemma.max_positions});
  add_gemma_layers(gemma, config, 2, rope, rope);
  return model_of("Gemma2", gemma, config, ClassHeads::texts_and_tokens);
}

Model read_gemma3_text(const Config& config) {
  Decoder gemma = read_gemma_parts(config, 262208, 26, 131072, 0);
  gemma.norm.is_offset = true;
  gemma.attention.head_norm = gemma.norm;
  config.ignore("attn_logit_softcapping");  // transformers does not apply it
  const int64_t head_dim = gemma.attention.head_dim.size;
  const int64_t positions = gemma.max_positions;
  add_gemma_layers(gemma, config, config.size("sliding_window_pattern", 6),
                   read_layer_rope(config, "sliding_attention", head_dim, {.positions = positions},
                                   "rope_local_base_freq", /*takes_scaling=*/false),
                   read_layer_rope(config, "full_attention", head_dim, {.theta = 1e6, .positions = positions},
                                   "rope_theta", /*takes_scaling=*/true));
  Model model = model_of("Gemma3", gemma, config, ClassHeads::texts);
  model.renamed_classes = {{"Gemma3ForSequenceClassification", "Gemma3TextForSequenceClassification"}};
  return model;
}

Model read_gemma3(const Config& config) {
  const Config text = config.text_section(/*tied_by_default=*/true);
  text.ignore("model_type");
  return within_multimodal(read_gemma3_text(text), "Gemma3");
}

}  // namespace redco
