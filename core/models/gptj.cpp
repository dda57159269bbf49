// GPT-J (Wang and Komatsuzaki, 2021): attention and the feed-forward layer side by side.
#include <cmath>

#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/models/model.h"
#include "core/models/rope.h"

namespace redco {
namespace {

struct GptJ {
  int64_t layers;
  Dim hidden, heads, head_dim, ffn;
  Embedding words;
  LinearStyle plain, biased;
  Nonlinearity activation;
  Rope rope;
  float norm_epsilon, embedding_dropout, attention_dropout, residual_dropout;
  bool tied;

  Value attention(const Scope& scope, Value x, const Tokens& tokens) const {
    const auto placed = [&](std::string_view name, const Shape& shape) {
      return rope(scope, linear(scope / name, x, {hidden}, shape, plain), tokens);
    };
    const Shape queries{heads, {"group", 1}, head_dim};
    const Value q = placed("q_proj", queries);
    const Value k = placed("k_proj", {heads, head_dim});
    const Value v = linear(scope / "v_proj", x, {hidden}, {heads, head_dim}, plain);
    const float scale = 1 / std::sqrt(static_cast<float>(head_dim.size));
    const Value mixed = self_attention(scope, q, k, v, tokens,
                                       {.scale = scale, .mask = {.causal = true}, .dropout = attention_dropout});
    return dropout(scope / "resid_dropout", linear(scope / "out_proj", mixed, queries, {hidden}, plain),
                   residual_dropout);
  }

  Value feed_forward(const Scope& scope, Value x) const {
    const Value wide = activate(activation, linear(scope / "fc_in", x, {hidden}, {ffn}, biased));
    return dropout(scope / "dropout", linear(scope / "fc_out", wide, {ffn}, {hidden}, biased), residual_dropout);
  }

  Value body(const Scope& root, const Tokens& tokens) const {
    const Scope model = root / "transformer";
    Value x = embed((model / "wte").begin_block(Block::Kind::input), tokens.ids, words);
    x = dropout(model / "drop", x, embedding_dropout);
    for (int64_t index = 0; index < layers; ++index) {
      const Scope layer = (model / "h" / index).begin_block(Block::Kind::layer);
      const Value normed = layer_norm(layer / "ln_1", x, norm_epsilon);
      x = add({x, attention(layer / "attn", normed, tokens), feed_forward(layer / "mlp", normed)});
    }
    return layer_norm((model / "ln_f").begin_block(Block::Kind::output), x, norm_epsilon);
  }

  Value logits(const Scope& root, Value x) const {
    if (!tied) return linear(root / "lm_head", x, {hidden}, {words.rows}, biased);
    const Value scores = contract(x, embedding_table(root / "transformer" / "wte", words));
    return scores + (root / "lm_head" / "bias").parameter({words.rows}, ConstantInit{0});
  }
};

}  // namespace

Model read_gptj(const Config& config) {
  config.require_flag("rotary", true);
  config.require_flag("scale_attn_weights", true);
  join_gpt_names(config);
  const Dim hidden{"hidden", config.size({"hidden_size", "n_embd"}, 4096)};
  const int64_t head_size = read_head_size(config, {"num_attention_heads", "n_head"}, 16, hidden.size);
  const int64_t rotated = config.size("rotary_dim", 64);
  if (rotated % 2 != 0 || rotated > head_size) config.refuse("rotary_dim", "and must be even, and within a head.");
  const auto deviation = static_cast<float>(config.number("initializer_range", 0.02));

  const GptJ gptj{
      .layers = config.size({"num_hidden_layers", "n_layer"}, 28),
      .hidden = hidden,
      .heads = {"kv", hidden.size / head_size},
      .head_dim = {"head_dim", head_size},
      .ffn = {"ffn", config.size("n_inner", 4 * hidden.size)},
      .words = {{kVocabDim, config.size("vocab_size", 50400)}, hidden, deviation},
      .plain = {deviation},
      .biased = {deviation, /*bias=*/true},
      .activation = read_nonlinearity(config, "activation_function", "gelu_new"),
      .rope = {.frequencies = plain_rope_frequencies(10000, rotated), .interleaved = true},
      .norm_epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5)),
      .embedding_dropout = config.probability("embd_pdrop", 0),
      .attention_dropout = config.probability("attn_pdrop", 0),
      .residual_dropout = config.probability("resid_pdrop", 0),
      .tied = config.flag("tie_word_embeddings", false),
  };
  Model model = plain_decoder("GPTJ", gptj.words, "transformer.wte.weight", gptj.tied);
  model.max_positions = config.size({"max_position_embeddings", "n_positions"}, 2048);
  model.base_prefix = "transformer.";
  model.body = std::bind_front(&GptJ::body, gptj);
  model.logits = std::bind_front(&GptJ::logits, gptj);
  return model;
}

}  // namespace redco
