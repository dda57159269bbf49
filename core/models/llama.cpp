// Llama 1 to 3 (Touvron and others, 2023).
#include <cmath>

#include "core/models/model.h"
#include "core/models/rope.h"

namespace redco {
namespace {

struct Llama {
  int64_t layers;
  Dim hidden, kv, group, head_dim, ffn;
  Embedding words;
  LinearStyle attention_style, feed_forward_style;
  Nonlinearity activation;
  std::vector<float> rope_frequencies;
  float norm_epsilon, attention_dropout;
  bool tied;

  Value attention(const Scope& scope, Value x, const Tokens& tokens, Value angles) const {
    const auto project = [&](std::string_view name, const Shape& heads) {
      return linear(scope / name, x, {hidden}, heads, attention_style);
    };
    const Value q = rotate({}, project("q_proj", {kv, group, head_dim}), tokens.positions, angles);
    const Value k = rotate({}, project("k_proj", {kv, head_dim}), tokens.positions, angles);
    const Value v = project("v_proj", {kv, head_dim});
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim.size));
    const Value mixed = self_attention(scope, q, k, v, tokens,
                                       {.scale = scale, .mask = {.causal = true}, .dropout = attention_dropout});
    return linear(scope / "o_proj", mixed, {kv, group, head_dim}, {hidden}, attention_style);
  }

  Value feed_forward(const Scope& scope, Value x) const {
    const Value gate = linear(scope / "gate_proj", x, {hidden}, {ffn}, feed_forward_style);
    const Value up = linear(scope / "up_proj", x, {hidden}, {ffn}, feed_forward_style);
    return linear(scope / "down_proj", activate(activation, gate, up), {ffn}, {hidden}, feed_forward_style);
  }

  Value body(const Scope& root, const Tokens& tokens) const {
    const Scope model = root / "model";
    Value x = embed((model / "embed_tokens").begin_block(Block::Kind::input), tokens.ids, words);
    const Value angles = rope_table(model / "rotary_emb", rope_frequencies, tokens.ids.shape().back().size);
    for (int64_t index = 0; index < layers; ++index) {
      const Scope layer = (model / "layers" / index).begin_block(Block::Kind::layer);
      x = x + attention(layer / "self_attn", rms_norm(layer / "input_layernorm", x, norm_epsilon), tokens, angles);
      x = x + feed_forward(layer / "mlp", rms_norm(layer / "post_attention_layernorm", x, norm_epsilon));
    }
    return rms_norm((model / "norm").begin_block(Block::Kind::output), x, norm_epsilon);
  }

  Value logits(const Scope& root, Value x) const {
    if (tied) return contract(x, embedding_table(root / "model" / "embed_tokens", words));
    return linear(root / "lm_head", x, {hidden}, {words.rows}, {words.deviation});
  }
};

}  // namespace

Model read_llama(const Config& config) {
  const Dim hidden{"hidden", config.size("hidden_size", 4096)};
  const Dim vocab{"vocab", config.size("vocab_size", 32000)};
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t kv_heads = config.size("num_key_value_heads", heads);
  const int64_t head_dim = config.size("head_dim", hidden.size / heads);
  if (hidden.size % heads != 0)
    config.refuse("num_attention_heads", "and the number of heads must divide hidden_size.");
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", "and must divide num_attention_heads.");
  if (head_dim % 2 != 0)
    config.refuse({"head_dim", "hidden_size"}, "which gives heads of an odd size; rotary needs pairs.");
  const std::optional<int64_t> padding = config.token("pad_token_id");
  if (padding && (*padding >= vocab.size || *padding < -vocab.size)) {
    config.refuse("pad_token_id", "which is outside the vocabulary.");
  }
  const auto deviation = static_cast<float>(config.number("initializer_range", 0.02));

  const Llama llama{
      .layers = config.size("num_hidden_layers", 32),
      .hidden = hidden,
      .kv = {"kv", kv_heads},
      .group = {"group", heads / kv_heads},
      .head_dim = {"head_dim", head_dim},
      .ffn = {"ffn", config.size("intermediate_size", 11008)},
      .words = {vocab, hidden, deviation, padding ? (*padding + vocab.size) % vocab.size : -1},
      .attention_style = {deviation, config.flag("attention_bias", false)},
      .feed_forward_style = {deviation, config.flag("mlp_bias", false)},
      .activation = read_nonlinearity(config, "hidden_act", "silu"),
      .rope_frequencies = read_rope_frequencies(config, head_dim),
      .norm_epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6)),
      .attention_dropout = config.probability("attention_dropout", 0),
      .tied = config.flag("tie_word_embeddings", false),
  };
  Model model{.architecture = "LlamaForCausalLM",
              .vocab_size = vocab.size,
              .max_positions = config.size("max_position_embeddings", 2048),
              .base_prefix = "model.",
              .body = std::bind_front(&Llama::body, llama),
              .logits = std::bind_front(&Llama::logits, llama)};
  if (llama.tied) model.tied_names["model.embed_tokens.weight"] = "lm_head.weight";
  return model;
}

}  // namespace redco
