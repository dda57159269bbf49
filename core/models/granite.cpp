// Granite (IBM, 2024), which scales what Llama adds up, and its mixture of experts.
#include "core/models/mixture.h"

namespace redco {
namespace {

Decoder read_granite_parts(const Config& config) {
  Decoder granite = read_decoder(config, {.vocab = 32000, .ffn = 11008});
  const auto factor = [&](const char* key) { return static_cast<float>(config.positive_number(key, 1)); };
  granite.read_attention_bias(config);
  granite.attention.op.scale = factor("attention_multiplier");
  granite.embedding_scale = factor("embedding_multiplier");
  granite.residual_scale = factor("residual_multiplier");
  granite.logits_scale = 1 / factor("logits_scaling");
  return granite;
}

}  // namespace

Model read_granite(const Config& config) {
  Decoder granite = read_granite_parts(config);
  granite.feed_forward.style.bias = config.flag("mlp_bias", false);
  for (int64_t layer = 0; layer < granite.layer_count; ++layer) granite.add_layer(granite.attention);
  return model_of("Granite", granite, config, ClassHeads::none);
}

Model read_granitemoe(const Config& config) {
  Decoder granite = read_granite_parts(config);
  Mixture mixture = read_mixture(config, granite, {.count_key = "num_local_experts", .count = 8, .choices = 2});
  mixture.router_name = "router.layer";
  mixture.experts.in_name = "input_linear.weight";
  mixture.experts.out_name = "output_linear.weight";
  for (int64_t layer = 0; layer < granite.layer_count; ++layer)
    granite.add_layer(granite.attention, mixture, "self_attn", "block_sparse_moe");
  Model model = model_of("GraniteMoe", granite, config, ClassHeads::none);
  model.renamed_parts = mixture.experts.renamed_parts();
  model.renamed_parts.emplace_back(".router.layer.", ".router.");
  return model;
}

}  // namespace redco
