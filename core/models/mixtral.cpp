// Mixtral (Jiang and others, 2024) and Qwen3's mixture (Yang and others, 2025): Mistral and Qwen3, with experts.
#include "core/models/mixture.h"

namespace redco {

Model read_mixtral(const Config& config) {
  Decoder mixtral = read_decoder(
      config,
      {.vocab = 32000, .ffn = 14336, .kv_heads = 8, .positions = 131072, .epsilon = 1e-5, .rope = {{.theta = 1e6}}});
  Mixture mixture = read_mixture(config, mixtral, {.count = 8, .choices = 2});
  mixture.experts.in_name = "experts.*.{w1,w3}.weight";
  mixture.experts.out_name = "experts.*.w2.weight";
  config.require_zero("router_jitter_noise");
  const GroupedAttention attention = mixtral.attention.with_window(read_window(config, 0));
  for (int64_t layer = 0; layer < mixtral.layer_count; ++layer)
    mixtral.add_layer(attention, mixture, "self_attn", "block_sparse_moe");
  Model model = model_of("Mixtral", mixtral, config, ClassHeads::texts_and_tokens);
  model.renamed_parts = mixture.experts.renamed_parts();
  model.renamed_parts.emplace_back(".block_sparse_moe.", ".mlp.");
  return model;
}

Model read_qwen3_moe(const Config& config) {
  Decoder qwen = read_decoder(
      config, {.vocab = 151936, .hidden = 2048, .ffn = 6144, .layers = 24, .kv_heads = 4, .positions = 32768});
  qwen.read_attention_bias(config);
  qwen.attention.head_norm = qwen.norm;
  config.ignore("sliding_window");
  const GroupedAttention attention =
      qwen.attention.with_window(config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0);
  Mixture mixture = read_mixture(config, qwen, {.ffn = 768});
  mixture.router.renormalizes = config.flag("norm_topk_prob", false);
  const std::vector<double> dense_layers = config.numbers("mlp_only_layers");
  const int64_t period = config.size("decoder_sparse_step", 1);
  for (int64_t layer = 0; layer < qwen.layer_count; ++layer) {
    const bool is_dense = (layer + 1) % period != 0 || std::ranges::count(dense_layers, static_cast<double>(layer)) > 0;
    qwen.add_layer(attention, is_dense ? Decoder::as_branch(qwen.feed_forward) : mixture);
  }
  Model model = model_of("Qwen3Moe", qwen, config, ClassHeads::texts_and_tokens);
  model.renamed_parts = mixture.experts.renamed_parts();
  return model;
}

}  // namespace redco
