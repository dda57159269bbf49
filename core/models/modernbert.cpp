// ModernBERT (Warner and others, 2024): an encoder with rotary, gates, and a window in most of its layers.
#include <cmath>

#include "core/ir/ops/contract.h"
#include "core/models/decoder.h"

namespace redco {
namespace {

struct ModernBert {
  Dim hidden, heads, head_dim, ffn;
  Embedding words;
  std::vector<int64_t> windows;  // one for each layer; 0 is none
  Rope full_rope, sliding_rope;
  Nonlinearity activation, head_activation;
  float deviation, output_deviation, epsilon;
  float embedding_dropout, attention_dropout, mlp_dropout, head_dropout;
  bool norm_bias, attention_bias, mlp_bias, head_bias, decoder_bias;

  Value norm(const Scope& scope, Value x) const { return layer_norm(scope, x, epsilon, norm_bias); }

  Value attention(const Scope& scope, Value x, const Tokens& tokens, int64_t window) const {
    const Shape queries{heads, {"group", 1}, head_dim};
    const Shape keys{heads, head_dim};
    const std::vector<Value> qkv = fused_linear(scope / "Wqkv", x, {hidden}, {{"q", queries}, {"k", keys}, {"v", keys}},
                                                {deviation, attention_bias});
    const Rope& rope = window > 0 ? sliding_rope : full_rope;
    const Value q = rope(scope, qkv[0], tokens);
    const Attention op{.scale = 1 / std::sqrt(static_cast<float>(head_dim.size)),
                       .mask = {.window = window},
                       .dropout = attention_dropout};
    const Value mixed = self_attention(scope, q, rope(scope, qkv[1], tokens), qkv[2], tokens, op);
    return dropout(scope / "out_drop",
                   linear(scope / "Wo", mixed, queries, {hidden}, {output_deviation, attention_bias}),
                   attention_dropout);
  }

  Value feed_forward(const Scope& scope, Value x) const {
    const std::vector<Value> halves =
        fused_linear(scope / "Wi", x, {hidden}, {{"input", {ffn}}, {"gate", {ffn}}}, {deviation, mlp_bias});
    return linear(scope / "Wo", dropout(scope, activate(activation, halves[0], halves[1]), mlp_dropout), {ffn},
                  {hidden}, {output_deviation, mlp_bias});
  }

  Value body(const Scope& root, const Tokens& tokens) const {
    const Scope embeddings = (root / "model" / "embeddings").begin_block(Block::Kind::input);
    Value x = dropout(embeddings, norm(embeddings / "norm", embed(embeddings / "tok_embeddings", tokens.ids, words)),
                      embedding_dropout);
    for (int64_t index = 0; index < std::ssize(windows); ++index) {
      const Scope layer = (root / "model" / "layers" / index).begin_block(Block::Kind::layer);
      x = x + attention(layer / "attn", index == 0 ? x : norm(layer / "attn_norm", x), tokens, windows[index]);
      x = x + feed_forward(layer / "mlp", norm(layer / "mlp_norm", x));
    }
    return norm((root / "model" / "final_norm").begin_block(Block::Kind::output), x);
  }

  // All tasks share it.
  Value head(const Scope& root, Value x) const {
    const Scope scope = (root / "head").as_new_head();
    return norm(scope / "norm",
                activate(head_activation, square_linear(scope / "dense", x, {output_deviation, head_bias})));
  }

  Value logits(const Scope& root, Value x) const {
    x = head(root, x);
    const Value scores = contract(x, embedding_table(root / "model" / "embeddings" / "tok_embeddings", words));
    return decoder_bias ? scores + (root / "decoder" / "bias").as_new_head().parameter({words.rows}, ConstantInit{0})
                        : scores;
  }

  Value classify(const Scope& root, Value x, Dim classes) const {
    const Scope last = (root / "classifier").as_new_head();
    return linear(last, dropout(last, head(root, x), head_dropout), {hidden}, {classes},
                  {1 / std::sqrt(static_cast<float>(hidden.size)), true});
  }
};

ModernBert read_modernbert_parts(const Config& config) {
  const Dim hidden{"hidden", config.size("hidden_size", 768)};
  const Dim vocab{kVocabDim, config.size("vocab_size", 50368)};
  const int64_t head_dim = read_head_size(config, "num_attention_heads", 12, hidden.size);
  if (head_dim % 2 != 0) config.refuse("hidden_size", "which gives heads of an odd size; rotary needs pairs.");
  const int64_t layers = config.size("num_hidden_layers", 22);
  const int64_t period = config.size("global_attn_every_n_layers", 3);
  const int64_t window = config.size("local_attention", 128) / 2 + 1;
  // transformers draws from a normal distribution that it cuts off at twice the deviation, which narrows it so much.
  const auto deviation = static_cast<float>(0.88 * config.number("initializer_range", 0.02));
  return {.hidden = hidden,
          .heads = {"kv", hidden.size / head_dim},
          .head_dim = {"head_dim", head_dim},
          .ffn = {"ffn", config.size("intermediate_size", 1152)},
          .words = {vocab, hidden, deviation, read_padding_row(config, vocab.size, 50283)},
          .windows = read_layer_windows(config, layers, window, [&](int64_t layer) { return layer % period != 0; }),
          .full_rope = read_layer_rope(config, "full_attention", head_dim, {.theta = 160000, .positions = 8192},
                                       "global_rope_theta", /*takes_scaling=*/true),
          .sliding_rope = read_layer_rope(config, "sliding_attention", head_dim, {.positions = 8192},
                                          "local_rope_theta", /*takes_scaling=*/true),
          .activation = read_nonlinearity(config, "hidden_activation", "gelu"),
          .head_activation = read_nonlinearity(config, "classifier_activation", "gelu"),
          .deviation = deviation,
          .output_deviation = deviation / std::sqrt(2 * static_cast<float>(layers)),
          .epsilon = static_cast<float>(config.number("norm_eps", 1e-5)),
          .embedding_dropout = config.probability("embedding_dropout", 0),
          .attention_dropout = config.probability("attention_dropout", 0),
          .mlp_dropout = config.probability("mlp_dropout", 0),
          .head_dropout = config.probability("classifier_dropout", 0),
          .norm_bias = config.flag("norm_bias", false),
          .attention_bias = config.flag("attention_bias", false),
          .mlp_bias = config.flag("mlp_bias", false),
          .head_bias = config.flag("classifier_bias", false),
          .decoder_bias = config.flag("decoder_bias", true)};
}

}  // namespace

Model read_modernbert(const Config& config) {
  config.require_flag("tie_word_embeddings", true);
  config.ignore({"initializer_cutoff_factor", "layer_norm_eps", "position_embedding_type"});
  const std::string pooling = config.text("classifier_pooling", "cls");
  if (pooling != "cls" && pooling != "mean") config.refuse("classifier_pooling", "and must be cls or mean.");
  const ModernBert bert = read_modernbert_parts(config);
  const std::string embedding = "model.embeddings.tok_embeddings.weight";
  return {.kind = ModelKind::encoder,
          .family = "ModernBert",
          .vocab_size = bert.words.rows.size,
          .max_positions = config.size("max_position_embeddings", 8192),
          .base_prefix = "model.",
          .embedding = embedding,
          .tied_names = {{embedding, "decoder.weight"}},
          .pools_mean = pooling == "mean",
          .body = std::bind_front(&ModernBert::body, bert),
          .logits = std::bind_front(&ModernBert::logits, bert),
          .classify = std::bind_front(&ModernBert::classify, bert),
          .classify_tokens = std::bind_front(&ModernBert::classify, bert)};
}

}  // namespace redco
