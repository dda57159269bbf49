// Olmo 3 (Ai2, 2025), which norms each branch's result, and the queries and keys over all their heads.
#include "core/models/decoder.h"

namespace redco {
namespace {

struct OlmoLayer {
  GroupedAttention attention;
  FeedForward feed_forward;
  RmsNorm norm;

  Value normed_heads(const Scope& scope, Value x, const std::string& name, const Tokens& tokens) const {
    const Value heads = attention.project(scope, x, name);
    const Shape grid = tokens.ids.shape();
    const Shape features = without(heads.shape(), grid);
    const Value weight = (scope / (name + "_norm") / "weight").parameter(features, ConstantInit{1}, features.size());
    const Value factor = 1 / sqrt(mean_to(heads * heads, grid) + norm.epsilon);
    return attention.rope(scope, heads * factor * weight, tokens);
  }

  Value operator()(const Scope& layer, Value x, const Tokens& tokens) const {
    const Scope scope = layer / "self_attn";
    const Value q = normed_heads(scope, x, "q", tokens);
    const Value k = normed_heads(scope, x, "k", tokens);
    const Value mixed = self_attention(scope, q, k, attention.project(scope, x, "v"), tokens, attention.op);
    x = x + norm(layer / "post_attention_layernorm", attention.close(scope, mixed));
    return x + norm(layer / "post_feedforward_layernorm", feed_forward(layer / "mlp", x));
  }
};

}  // namespace

Model read_olmo3(const Config& config) {
  Decoder olmo =
      read_decoder(config, {.vocab = 50304, .ffn = 11008, .epsilon = 1e-5, .padding_row = 1, .rope = std::nullopt});
  olmo.read_attention_bias(config);
  const int64_t head_dim = olmo.attention.head_dim.size;
  const Rope full =
      read_layer_rope(config, "full_attention", head_dim, {.theta = 5e5}, "rope_theta", /*takes_scaling=*/true);
  const Rope sliding =
      read_layer_rope(config, "sliding_attention", head_dim, {.theta = 5e5}, nullptr, /*takes_scaling=*/false);
  const auto slides = [](int64_t layer) { return (layer + 1) % 4 != 0; };
  for (const int64_t window : read_layer_windows(config, olmo.layer_count, read_window(config, 4096), slides)) {
    OlmoLayer layer{olmo.attention.with_window(window), olmo.feed_forward, olmo.norm};
    layer.attention.rope = window > 0 ? sliding : full;
    olmo.layers.emplace_back(layer);
  }
  return model_of("Olmo3", olmo, config, ClassHeads::texts);
}

}  // namespace redco
