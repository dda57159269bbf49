// Gemma 4 (Gemma Team, 2026). Its last layers may reuse earlier keys and values, each layer may have an embedding of
// its own, and experts may stand beside the feed-forward network.
#include <charconv>
#include <cmath>

#include "core/ir/ops/fused/norm.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/models/gemma.h"
#include "core/models/mixture.h"

namespace redco {
namespace {

struct Gemma4Layer {
  GroupedAttention attention;
  FeedForward feed_forward;
  bool slides = false;
  bool reuses_keys = false;  // those of the last layer of its type that has its own
  bool has_keys_as_values = false;
};

struct Gemma4 {
  Decoder decoder;
  std::vector<Gemma4Layer> layers;
  Embedding layer_words;  // its features are one layer's, and may be none
  std::optional<Mixture> mixture;

  Value norm(const Scope& scope, Value x) const { return decoder.norm(scope, x); }

  // One for each layer.
  std::vector<Value> layer_inputs(const Scope& trunk, Value x, const Tokens& tokens) const {
    const Dim hidden = decoder.words.features;
    const Shape features{{"layer", decoder.layer_count}, layer_words.features};
    const Value table = (trunk / "embed_tokens_per_layer" / "weight")
                            .parameter(concat({layer_words.rows}, features),
                                       NormalInit{layer_words.deviation, layer_words.padding_row});
    const Value projected =
        linear(trunk / "per_layer_model_projection", x, {hidden}, features, {layer_words.deviation});
    const Value normed = norm(trunk / "per_layer_projection_norm", projected / std::sqrt(hidden.size));
    const Value all =
        (normed + lookup(table, tokens.ids, layer_words.padding_row) * std::sqrt(layer_words.features.size)) /
        std::sqrt(2.0);
    std::vector<Value> inputs;
    for (int64_t index = 0; index < decoder.layer_count; ++index) inputs.push_back(select(all, "layer", index));
    return inputs;
  }

  Value attend(const Gemma4Layer& layer, const Scope& scope, Value x, const Tokens& tokens, KeysAndValues& kept) const {
    const GroupedAttention& attention = layer.attention;
    const Value q = attention.place(scope, attention.project(scope, x, "q"), "q", tokens);
    if (!layer.reuses_keys) {
      const Value k = attention.project(scope, x, "k");
      const Value v =
          unscaled_rms_norm(layer.has_keys_as_values ? k : attention.project(scope, x, "v"), decoder.norm.epsilon);
      kept = keep_for_generation(scope, attention.place(scope, k, "k", tokens), v, tokens.caching);
    }
    return attention.close(scope, attend_to_kept(scope, q, kept, tokens, attention.op));
  }

  Value mix_experts(const Mixture& parts, const Scope& layer, Value x, const Tokens& tokens) const {
    const Scope router = layer / "router";
    const Dim hidden = decoder.words.features;
    const Value scaled =
        normalize({.epsilon = decoder.norm.epsilon}, x, (router / "scale").parameter({hidden}, ConstantInit{1}));
    const Value logits = linear(router / "proj", scaled, {hidden}, {parts.router.route}, {parts.experts.deviation});
    Routing routing = parts.router.choose(router, logits / std::sqrt(hidden.size), tokens);
    const Value scales = (router / "per_expert_scale").parameter({parts.router.route}, ConstantInit{1});
    routing.weights = routing.weights * gather(scales, parts.router.route.name, routing.ids);
    return norm(layer / "post_feedforward_layernorm_2",
                parts.experts(layer, norm(layer / "pre_feedforward_layernorm_2", x), routing));
  }

  Value body(const Scope& root, const Tokens& tokens) const {
    Value x = decoder.embed_tokens(root, tokens);
    const Dim hidden = decoder.words.features;
    const Dim own = layer_words.features;
    const LinearStyle style{layer_words.deviation};
    const std::vector<Value> inputs =
        own.size > 0 ? layer_inputs(root / decoder.trunk, x, tokens) : std::vector<Value>();
    std::array<KeysAndValues, 2> kept;  // for each type of layer
    for (int64_t index = 0; index < decoder.layer_count; ++index) {
      const Gemma4Layer& parts = layers[index];
      const Scope layer = decoder.begin_layer(root, index);
      const Value mixed =
          attend(parts, layer / "self_attn", norm(layer / "input_layernorm", x), tokens, kept.at(parts.slides ? 1 : 0));
      x = x + norm(layer / "post_attention_layernorm", mixed);
      Value y = parts.feed_forward(layer / "mlp", norm(layer / "pre_feedforward_layernorm", x));
      if (mixture) {
        y = norm(layer / "post_feedforward_layernorm_1", y);
        y = y + mix_experts(*mixture, layer, x, tokens);
      }
      x = x + norm(layer / "post_feedforward_layernorm", y);
      if (own.size > 0) {
        y = activate(parts.feed_forward.activation, linear(layer / "per_layer_input_gate", x, {hidden}, {own}, style),
                     inputs[index]);
        x = x + norm(layer / "post_per_layer_input_norm",
                     linear(layer / "per_layer_projection", y, {own}, {hidden}, style));
      }
      x = x * sum_to((layer / "layer_scalar").buffer({"one", 1}, 1), {});
    }
    return decoder.finish(root, x, tokens);
  }
};

// A newer config lists the layers whose heads differ, and an older one says how those of full attention do.
void read_gemma4_heads(const Config& config, int64_t index, Gemma4Layer& layer) {
  GroupedAttention& attention = layer.attention;
  const int64_t heads = attention.kv.size * attention.group.size;
  const auto read = [&](const Config& place, const char* size_key, int64_t size, const char* count_key,
                        bool has_count) {
    attention.head_dim.size = place.size(size_key, size);
    if (const int64_t count = place.size(count_key, attention.kv.size); has_count) attention.kv.size = count;
    if (attention.head_dim.size % 2 != 0) place.refuse(size_key, "which is odd; rotary needs pairs.");
    if (heads % attention.kv.size != 0) place.refuse(count_key, "and must divide num_attention_heads.");
    attention.group.size = heads / attention.kv.size;
  };
  config.ignore({"global_head_dim", "num_global_key_value_heads"});
  if (!config.has("per_layer_config") && !layer.slides)
    read(config, "global_head_dim", 512, "num_global_key_value_heads", layer.has_keys_as_values);
  const Config listed = config.section("per_layer_config");
  for (const std::string& key : listed.keys()) {
    int64_t number = -1;
    std::from_chars(key.data(), key.data() + key.size(), number);
    if (number == index) read(listed.section({key}), "head_dim", attention.head_dim.size, "num_key_value_heads", true);
  }
}

std::vector<Gemma4Layer> read_gemma4_layers(const Config& config, const Decoder& decoder) {
  constexpr const char* kRopes =
      R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";
  std::vector<int64_t> windows = read_layer_windows(config, decoder.layer_count, read_window(config, 512),
                                                    [](int64_t layer) { return (layer + 1) % 6 != 0; });
  windows.back() = 0;  // as transformers insists
  const double first_reusing = static_cast<double>(decoder.layer_count) - config.number("num_kv_shared_layers", 0);
  const bool widens = config.flag("use_double_wide_mlp", false);
  const bool has_keys_as_values = config.flag("attention_k_eq_v", false);
  config.section("rope_parameters").ignore("sliding_attention");
  std::vector<Gemma4Layer> layers;
  for (int64_t index = 0; index < decoder.layer_count; ++index) {
    Gemma4Layer layer{decoder.attention.with_window(windows[index]), decoder.feed_forward, windows[index] > 0,
                      static_cast<double>(index) >= first_reusing, has_keys_as_values && windows[index] == 0};
    read_gemma4_heads(config, index, layer);
    layer.attention.rope =
        read_layer_rope(config, layer.slides ? "sliding_attention" : "full_attention", layer.attention.head_dim.size,
                        {.positions = decoder.max_positions, .parameters = kRopes}, nullptr, /*takes_scaling=*/false);
    if (layer.reuses_keys && widens) layer.feed_forward.ffn.size *= 2;
    const auto is_alike = [&](const Gemma4Layer& other) { return other.slides == layer.slides; };
    const auto alike = std::ranges::find_if(layers, is_alike);
    if (layer.reuses_keys && alike == layers.end())
      config.refuse("num_kv_shared_layers", "which leaves a type of layer with no keys to reuse.");
    if (alike != layers.end() && alike->attention.key_heads() != layer.attention.key_heads())
      config.refuse("per_layer_config", "and must give all layers of one type the same heads.");
    layers.push_back(layer);
  }
  return layers;
}

}  // namespace

Model read_gemma4_text(const Config& config) {
  Gemma4 gemma{read_gemma_parts(config, 262144, 30, 131072, 0)};
  Decoder& decoder = gemma.decoder;
  decoder.attention.op.scale = 1;
  decoder.attention.head_norm = decoder.norm;
  if (config.text("use_bidirectional_attention", "vision") != "vision")
    config.refuse("use_bidirectional_attention", "and only vision is supported.");
  gemma.layers = read_gemma4_layers(config, decoder);
  const char* const own_key = "hidden_size_per_layer_input";
  gemma.layer_words = {{"layer_vocab", config.size("vocab_size_per_layer_input", 262144)},
                       {"layer_input", config.number(own_key, 1) == 0 ? 0 : config.size(own_key, 256)},
                       decoder.words.deviation,
                       decoder.words.padding_row};
  if (gemma.layer_words.features.size > 0 && gemma.layer_words.rows.size < decoder.words.rows.size)
    config.refuse("vocab_size_per_layer_input",
                  "which is less than the vocabulary. This model cannot take new tokens; use its unused ones.");
  config.ignore({"num_experts", "top_k_experts", "moe_intermediate_size", "expert_intermediate_size"});
  if (config.flag("enable_moe_block", false)) {
    gemma.mixture = read_mixture(
        config, decoder, {.count_key = "num_experts", .choices_key = "top_k_experts", .ffn = 704, .aux_loss_coef = 0});
    gemma.mixture->experts.in_name = "experts.gate_up_proj";
    gemma.mixture->experts.out_name = "experts.down_proj";
  }
  Model model = model_of("Gemma4", decoder, config, ClassHeads::none);
  model.body = std::bind_front(&Gemma4::body, std::make_shared<const Gemma4>(gemma));
  // The published files have keys and values for the layers that never make any.
  for (int64_t index = 0; index < decoder.layer_count; ++index) {
    for (const char* part : {"k_", "v_"}) {
      if (gemma.layers[index].reuses_keys)
        model.carried_prefixes.push_back(decoder.trunk + ".layers." + std::to_string(index) + ".self_attn." + part);
    }
  }
  return model;
}

Model read_gemma4(const Config& config) {
  const Config text = config.text_section(/*tied_by_default=*/true);
  text.ignore("model_type");
  return within_multimodal(read_gemma4_text(text), "Gemma4");
}

}  // namespace redco
