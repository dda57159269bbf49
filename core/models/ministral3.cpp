// Ministral 3 (Mistral AI, 2025), whose queries grow with their position, and Mistral 3, which adds images to it or to
// Mistral.
#include "core/models/decoder.h"

namespace redco {

Model read_ministral3(const Config& config) {
  constexpr RopeDefaults kRope{.parameters = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
      "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})"};
  Decoder ministral = read_decoder(config, {.vocab = 131072,
                                            .ffn = 14336,
                                            .layers = 34,
                                            .kv_heads = 8,
                                            .head_dim = 128,
                                            .positions = 262144,
                                            .epsilon = 1e-5,
                                            .padding_row = 11,
                                            .rope = kRope});
  const Config parameters = rope_parameters(config, kRope);
  const double beta = parameters.number("llama_4_scaling_beta", 0);
  const int64_t period = parameters.size("original_max_position_embeddings", ministral.max_positions);
  const auto attend = [=, attention = ministral.attention.with_window(read_window(config, 0))](
                          const Scope& scope, Value x, const Tokens& tokens) {
    Value q = attention.rope(scope, attention.project(scope, x, "q"), tokens);
    if (beta > 0 && tokens.position_count > period) q = q * Value(1 + beta * log1p(to_real(tokens.positions / period)));
    const Value k = attention.rope(scope, attention.project(scope, x, "k"), tokens);
    return attention.close(scope, self_attention(scope, q, k, attention.project(scope, x, "v"), tokens, attention.op));
  };
  for (int64_t layer = 0; layer < ministral.layer_count; ++layer) ministral.add_layer(attend);
  return model_of("Ministral3", ministral, config, ClassHeads::texts_and_tokens);
}

Model read_mistral3(const Config& config) {
  const Config text = config.text_section(/*tied_by_default=*/true);
  const std::string type = text.text("model_type", "mistral");
  if (type != "mistral" && type != "ministral3") text.refuse("model_type", "and must be mistral or ministral3.");
  return within_multimodal(type == "mistral" ? read_mistral(text) : read_ministral3(text), "Mistral3");
}

}  // namespace redco
