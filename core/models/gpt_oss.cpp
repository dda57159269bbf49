// GPT-OSS (OpenAI, 2025): attention with sinks, and experts with biases and clamped gates.
#include "core/models/mixture.h"

namespace redco {

Model read_gpt_oss(const Config& config) {
  constexpr RopeDefaults kRope{
      .theta = 150000,
      .parameters =
          R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})"};
  Decoder gpt = read_decoder(config, {.vocab = 201088,
                                      .hidden = 2880,
                                      .ffn = 2880,
                                      .layers = 36,
                                      .heads = 64,
                                      .kv_heads = 8,
                                      .head_dim = 64,
                                      .positions = 131072,
                                      .epsilon = 1e-5,
                                      .rope = kRope});
  gpt.read_attention_bias(config, true);
  Mixture mixture = read_mixture(config, gpt, {.choices = 4});
  mixture.router_name = "router";
  mixture.has_router_bias = true;
  ExpertLayer& experts = mixture.experts;
  experts.in_name = "experts.gate_up_proj";
  experts.out_name = "experts.down_proj";
  experts.op.inputs_first = experts.op.biased = true;
  experts.op.limit = static_cast<float>(config.positive_number("swiglu_limit", 7));
  experts.op.alpha = static_cast<float>(config.positive_number("swiglu_alpha", 1.702));
  config.ignore({"experts_per_token", "initial_context_length"});  // they repeat other keys

  const auto slides = [](int64_t layer) { return layer % 2 == 0; };
  for (const int64_t window : read_layer_windows(config, gpt.layer_count, read_window(config, 128), slides)) {
    const auto attend = [attention = gpt.attention.with_window(window)](const Scope& scope, Value x,
                                                                        const Tokens& tokens) {
      const Value q = attention.rope(scope, attention.project(scope, x, "q"), tokens);
      const Value k = attention.rope(scope, attention.project(scope, x, "k"), tokens);
      const KeysAndValues kept = keep_for_generation(scope, k, attention.project(scope, x, "v"), tokens.caching);
      const Value sinks =
          (scope / "sinks").parameter({attention.kv, attention.group}, NormalInit{attention.heads_style.deviation}, 2);
      return attention.close(scope, attend_to_kept(scope, q, kept, tokens, attention.op, {}, sinks));
    };
    gpt.add_layer(attend, mixture);
  }
  Model model = model_of("GptOss", gpt, config, ClassHeads::texts_and_tokens);
  model.stores_experts_inputs_first = true;
  return model;
}

}  // namespace redco
