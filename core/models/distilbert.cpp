// DistilBERT (Sanh and others, 2019): BERT with no token types, under other names.
#include "core/ir/ops/contract.h"
#include "core/models/model.h"

namespace redco {
namespace {

struct DistilBert {
  static constexpr float kEpsilon = 1e-12F;

  int64_t layers;
  Dim hidden, ffn;
  Embedding words, positions;
  MultiHeadAttention attention;
  LinearStyle style;
  Nonlinearity activation;
  float hidden_dropout, head_dropout;

  Value body(const Scope& root, const Tokens& tokens) const {
    const Scope embeddings = (root / "distilbert" / "embeddings").begin_block(Block::Kind::input);
    Value x = add({embed(embeddings / "word_embeddings", tokens.ids, words),
                   embed(embeddings / "position_embeddings", tokens.positions, positions)});
    x = dropout(embeddings, layer_norm(embeddings / "LayerNorm", x, kEpsilon), hidden_dropout);
    for (int64_t index = 0; index < layers; ++index) {
      const Scope layer = (root / "distilbert" / "transformer" / "layer" / index).begin_block(Block::Kind::layer);
      x = layer_norm(layer / "sa_layer_norm",
                     x + attention.to_self(layer / "attention", x, tokens, /*is_causal=*/false), kEpsilon);
      const Value wide = activate(activation, linear(layer / "ffn" / "lin1", x, {hidden}, {ffn}, style));
      const Value branch =
          dropout(layer / "ffn", linear(layer / "ffn" / "lin2", wide, {ffn}, {hidden}, style), hidden_dropout);
      x = layer_norm(layer / "output_layer_norm", x + branch, kEpsilon);
    }
    return x;
  }

  Value logits(const Scope& root, Value x) const {
    const Scope head = root.as_new_head();
    x = layer_norm(head / "vocab_layer_norm", activate(activation, square_linear(head / "vocab_transform", x, style)),
                   kEpsilon);
    const Value scores = contract(x, embedding_table(root / "distilbert" / "embeddings" / "word_embeddings", words));
    return scores + (head / "vocab_projector" / "bias").parameter({words.rows}, ConstantInit{0});
  }

  Value classify(const Scope& root, Value x, Dim classes) const {
    const Scope head = root.as_new_head();
    const Dim pooled{"pooled", hidden.size};
    x = activate(Nonlinearity::relu, linear(head / "pre_classifier", x, {hidden}, {pooled}, style));
    return linear(head / "classifier", dropout(head / "classifier", x, head_dropout), {pooled}, {classes}, style);
  }

  Value classify_tokens(const Scope& root, Value x, Dim classes) const {
    const Scope head = (root / "classifier").as_new_head();
    return linear(head, dropout(head, x, hidden_dropout), {hidden}, {classes}, style);
  }
};

}  // namespace

Model read_distilbert(const Config& config) {
  config.join_names("hidden_size", "dim");
  config.join_names("num_attention_heads", "n_heads");
  config.join_names("num_hidden_layers", "n_layers");
  config.require_flag("sinusoidal_pos_embds", false);
  config.require_flag("tie_word_embeddings", true);
  config.ignore("tie_weights_");
  const Dim hidden{"hidden", config.size("dim", 768)};
  const Dim vocab{kVocabDim, config.size("vocab_size", 30522)};
  const LinearStyle style{static_cast<float>(config.number("initializer_range", 0.02)), /*bias=*/true};
  const DistilBert bert{
      .layers = config.size("n_layers", 6),
      .hidden = hidden,
      .ffn = {"ffn", config.size("hidden_dim", 3072)},
      .words = {vocab, hidden, style.deviation, read_padding_row(config, vocab.size, 0)},
      .positions = {{"position", config.size("max_position_embeddings", 512)}, hidden, style.deviation},
      .attention = plain_attention({"q_lin", "k_lin", "v_lin", "out_lin"}, style, hidden,
                                   read_head_size(config, "n_heads", 12, hidden.size),
                                   config.probability("attention_dropout", 0.1F)),
      .style = style,
      .activation = read_nonlinearity(config, "activation", "gelu"),
      .hidden_dropout = config.probability("dropout", 0.1F),
      .head_dropout = config.probability("seq_classif_dropout", 0.2F)};
  const std::string embedding = "distilbert.embeddings.word_embeddings.weight";
  return {.kind = ModelKind::encoder,
          .family = "DistilBert",
          .vocab_size = vocab.size,
          .max_positions = bert.positions.rows.size,
          .base_prefix = "distilbert.",
          .embedding = embedding,
          .tied_names = {{embedding, "vocab_projector.weight"}},
          .body = std::bind_front(&DistilBert::body, bert),
          .logits = std::bind_front(&DistilBert::logits, bert),
          .classify = std::bind_front(&DistilBert::classify, bert),
          .classify_tokens = std::bind_front(&DistilBert::classify_tokens, bert)};
}

}  // namespace redco
