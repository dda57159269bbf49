// DeepSeek-V3 (DeepSeek-AI, 2024), and GLM-4.5 (Z.ai, 2025), which has its experts but not its latent attention.
#include <cmath>

#include "core/ir/ops/movement.h"
#include "core/models/mixture.h"

namespace redco {
namespace {

// Keys and values come from one short vector. All heads share the part of a key that turns with its position.
struct LatentAttention {
  GroupedAttention usual;  // its heads are as wide as the wider of the keys and the values
  Dim query_latent, latent, plain, turned, value;

  Value operator()(const Scope& scope, Value x, const Tokens& tokens) const {
    constexpr float kEpsilon = 1e-6F;  // whatever the config's is
    const Dim hidden = usual.hidden;
    const Dim width = usual.head_dim;
    const LinearStyle unbiased{usual.heads_style.deviation};
    const auto joined = [&](Value first, Value second) {
      return widen(first, width, 0) + widen(second, width, plain.size);
    };

    const Shape query_heads{usual.kv, usual.group, {"query", plain.size + turned.size}};
    const auto from_latent = [&] {
      const Value narrowed = linear(scope / "q_a_proj", x, {hidden}, {query_latent}, usual.heads_style);
      return linear(scope / "q_b_proj", rms_norm(scope / "q_a_layernorm", narrowed, kEpsilon), {query_latent},
                    query_heads, unbiased);
    };
    const Value queries =
        query_latent.size > 0 ? from_latent() : linear(scope / "q_proj", x, {hidden}, query_heads, unbiased);
    const Value turned_queries = usual.rope(scope, narrow(queries, turned, plain.size), tokens);
    const Value q = joined(narrow(queries, plain, 0), turned_queries);

    const std::vector<Value> parts = fused_linear(scope / "kv_a_proj_with_mqa", x, {hidden},
                                                  {{"latent", {latent}}, {"turned", {turned}}}, usual.heads_style);
    const Value both = linear(scope / "kv_b_proj", rms_norm(scope / "kv_a_layernorm", parts[0], kEpsilon), {latent},
                              {usual.kv, {"key_value", plain.size + value.size}}, unbiased);
    const Value turned_keys =
        broadcast(usual.rope(scope, parts[1], tokens), concat(tokens.ids.shape(), {usual.kv, turned}));
    const Value k = joined(narrow(both, plain, 0), turned_keys);
    const Value mixed = self_attention(scope, q, k, widen(narrow(both, value, plain.size), width, 0), tokens, usual.op);
    return linear(scope / "o_proj", narrow(mixed, value, 0), {usual.kv, usual.group, value}, {hidden},
                  usual.output_style);
  }
};

LatentAttention read_latent_attention(const Config& config, const Decoder& decoder) {
  LatentAttention attention{decoder.attention,
                            {"query_latent", config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", 1536)},
                            {"latent", config.size("kv_lora_rank", 512)},
                            {"plain", config.size("qk_nope_head_dim", 128)},
                            {"turned", config.size("qk_rope_head_dim", 64)},
                            {"value", config.size("v_head_dim", 128)}};
  GroupedAttention& usual = attention.usual;
  if (usual.group.size != 1) config.refuse("num_key_value_heads", "and must equal num_attention_heads.");
  if (attention.turned.size % 2 != 0) config.refuse("qk_rope_head_dim", "which is odd; rotary needs pairs.");
  const int64_t key_size = attention.plain.size + attention.turned.size;
  usual.head_dim.size = std::max(key_size, attention.value.size);
  usual.rope = read_rope(config, attention.turned.size, {.positions = decoder.max_positions});
  usual.rope.interleaved = config.flag("rope_interleave", true);
  const Config rope = rope_parameters(config, {});
  const bool is_scaled = rope.text({"rope_type", "type"}, "default") != "default";
  const double amplitude = is_scaled ? yarn_amplitude(rope.number("factor", 1), rope.number("mscale_all_dim", 0)) : 1;
  usual.op.scale = static_cast<float>(amplitude * amplitude / std::sqrt(key_size));
  config.ignore("qk_head_dim");
  return attention;
}

struct RoutedDefaults {
  int64_t experts, ffn, groups, kept_groups;
  double scale, dense_layers;
};

// Its first layers are dense. In the others, every token also goes through a shared network.
Model with_routed_layers(const std::string& family, Decoder decoder, const Branch& attention, const Config& config,
                         const RoutedDefaults& defaults, ClassHeads heads) {
  Mixture mixture = read_mixture(config, decoder,
                                 {.count_key = {"num_local_experts", "n_routed_experts"},
                                  .count = defaults.experts,
                                  .ffn = defaults.ffn,
                                  .aux_loss_coef = 0});
  Router& router = mixture.router;
  router.uses_sigmoid = true;
  router.renormalizes = config.flag("norm_topk_prob", true);
  router.weight_scale = static_cast<float>(config.positive_number("routed_scaling_factor", defaults.scale));
  router.groups = config.size("n_group", defaults.groups);
  router.kept_groups = config.size("topk_group", defaults.kept_groups);
  if (router.route.size % router.groups != 0 || router.route.size / router.groups < 2)
    config.refuse("n_group", "and must cut the experts into equal groups of two or more.");
  if (router.kept_groups > router.groups) config.refuse("topk_group", "which is more than n_group.");
  const FeedForward shared =
      decoder.feed_forward.with_size(mixture.experts.ffn.size * config.size("n_shared_experts", 1));
  const Branch routed = [=](const Scope& scope, Value x, const Tokens& tokens) {
    const Value mixed = mixture(scope, x, tokens);
    return mixed + shared(scope / "shared_experts", x);
  };
  const double dense_layers = config.number("first_k_dense_replace", defaults.dense_layers);
  for (int64_t layer = 0; layer < decoder.layer_count; ++layer)
    decoder.add_layer(attention,
                      static_cast<double>(layer) < dense_layers ? Decoder::as_branch(decoder.feed_forward) : routed);

  Model model = model_of(family, decoder, config, heads);
  model.renamed_parts = mixture.experts.renamed_parts();
  // One more layer guesses a second token. transformers does not run it, but some servers do.
  if (config.number({"num_nextn_predict_layers", "num_mtp_layers"}, 1) > 0 && !config.overrides("layer"))
    model.carried_prefixes = {"model.layers." + std::to_string(decoder.layer_count) + "."};
  return model;
}

}  // namespace

Model read_deepseek_v3(const Config& config) {
  Decoder deepseek = read_decoder(config, {.vocab = 129280,
                                           .hidden = 7168,
                                           .ffn = 18432,
                                           .layers = 61,
                                           .heads = 128,
                                           .kv_heads = 128,
                                           .head_dim = 2,
                                           .positions = 4096,
                                           .rope = std::nullopt});
  deepseek.read_attention_bias(config);
  // The published config names its own code, and says in these keys what transformers always does.
  config.ignore({"auto_map", "aux_loss_alpha", "seq_aux"});
  if (config.text("scoring_func", "sigmoid") != "sigmoid")
    config.refuse("scoring_func", "and only sigmoid is supported.");
  if (config.text("topk_method", "noaux_tc") != "noaux_tc")
    config.refuse("topk_method", "and only noaux_tc is supported.");
  if (config.size("moe_layer_freq", 1) != 1) config.refuse("moe_layer_freq", "and only 1 is supported.");
  return with_routed_layers(
      "DeepseekV3", deepseek, read_latent_attention(config, deepseek), config,
      {.experts = 256, .ffn = 2048, .groups = 8, .kept_groups = 4, .scale = 2.5, .dense_layers = 3},
      ClassHeads::texts_and_tokens);
}

Model read_glm4_moe(const Config& config) {
  Decoder glm = read_decoder(config, {.vocab = 151552,
                                      .ffn = 10944,
                                      .layers = 46,
                                      .heads = 96,
                                      .kv_heads = 8,
                                      .positions = 131072,
                                      .epsilon = 1e-5,
                                      .rope = {{.rotated_share = 0.5}}});
  glm.attention.heads_style.bias = config.flag("attention_bias", false);
  if (config.flag("use_qk_norm", false)) glm.attention.head_norm = glm.norm;
  return with_routed_layers("Glm4Moe", glm, glm.attention, config,
                            {.experts = 128, .ffn = 1408, .groups = 1, .kept_groups = 1, .scale = 1, .dense_layers = 1},
                            ClassHeads::none);
}

}  // namespace redco
