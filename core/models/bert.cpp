// BERT (Devlin and others, 2018), and RoBERTa (Liu and others, 2019), which differs in its positions and heads.
// XLM-RoBERTa differs from that only in its name.
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/models/model.h"

namespace redco {
namespace {

struct Bert {
  std::string_view name;  // of the model under the head
  int64_t layers;
  Dim hidden, ffn;
  Embedding words, positions, types;
  MultiHeadAttention attention;
  LinearStyle style;
  Nonlinearity activation;
  float norm_epsilon, hidden_dropout, head_dropout;

  Value body(const Scope& root, const Tokens& tokens) const {
    const Scope embeddings = (root / name / "embeddings").begin_block(Block::Kind::input);
    // With one type, both texts of a pair have it.
    const auto first_type = [](std::span<const int64_t>) { return 0.0F; };
    const Value type_ids =
        types.rows.size > 1 ? tokens.types : embeddings.constant({DType::i32, {tokens.ids.shape()[1]}}, {first_type});
    Value x = add({embed(embeddings / "word_embeddings", tokens.ids, words),
                   embed(embeddings / "position_embeddings", tokens.positions, positions),
                   embed(embeddings / "token_type_embeddings", type_ids, types)});
    x = dropout(embeddings, layer_norm(embeddings / "LayerNorm", x, norm_epsilon), hidden_dropout);
    const auto add_branch = [&](const Scope& output, Value branch) {
      x = layer_norm(output / "LayerNorm", x + dropout(output, branch, hidden_dropout), norm_epsilon);
    };
    for (int64_t index = 0; index < layers; ++index) {
      const Scope layer = (root / name / "encoder" / "layer" / index).begin_block(Block::Kind::layer);
      add_branch(layer / "attention" / "output",
                 attention.to_self(layer / "attention", x, tokens, /*is_causal=*/false));
      const Value wide = activate(activation, linear(layer / "intermediate" / "dense", x, {hidden}, {ffn}, style));
      add_branch(layer / "output", linear(layer / "output" / "dense", wide, {ffn}, {hidden}, style));
    }
    return x;
  }

  Value word_scores(const Scope& root, const Scope& head, Value x) const {
    const Value scores = contract(x, embedding_table(root / name / "embeddings" / "word_embeddings", words));
    return scores + (head / "bias").parameter({words.rows}, ConstantInit{0});
  }

  Value class_scores(const Scope& dense, const Scope& last, Value x, Dim classes) const {
    const Dim pooled{"pooled", hidden.size};
    x = activate(Nonlinearity::tanh, linear(dense, x, {hidden}, {pooled}, style));
    return linear(last, dropout(last, x, head_dropout), {pooled}, {classes}, style);
  }

  Value token_class_scores(const Scope& root, Value x, Dim classes) const {
    const Scope head = (root / "classifier").as_new_head();
    return linear(head, dropout(head, x, head_dropout), {hidden}, {classes}, style);
  }
};

Bert read_bert_sizes(const Config& config, std::string_view name, int64_t default_vocab, int64_t default_padding) {
  config.require_flag("is_decoder", false);
  config.require_flag("add_cross_attention", false);
  config.require_flag("tie_word_embeddings", true);
  if (config.text("position_embedding_type", "absolute") != "absolute") {
    config.refuse("position_embedding_type", "and only absolute is supported.");
  }
  const Dim hidden{"hidden", config.size("hidden_size", 768)};
  const Dim vocab{kVocabDim, config.size("vocab_size", default_vocab)};
  const auto deviation = static_cast<float>(config.number("initializer_range", 0.02));
  const LinearStyle style{deviation, /*bias=*/true};
  const float hidden_dropout = config.probability("hidden_dropout_prob", 0.1F);
  return {.name = name,
          .layers = config.size("num_hidden_layers", 12),
          .hidden = hidden,
          .ffn = {"ffn", config.size("intermediate_size", 3072)},
          .words = {vocab, hidden, deviation, read_padding_row(config, vocab.size, default_padding)},
          .positions = {{"position", config.size("max_position_embeddings", 512)}, hidden, deviation},
          .types = {{"type", config.size("type_vocab_size", 2)}, hidden, deviation},
          .attention = plain_attention({"self.query", "self.key", "self.value", "output.dense"}, style, hidden,
                                       read_head_size(config, "num_attention_heads", 12, hidden.size),
                                       config.probability("attention_probs_dropout_prob", 0.1F)),
          .style = style,
          .activation = read_nonlinearity(config, "hidden_act", "gelu"),
          .norm_epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-12)),
          .hidden_dropout = hidden_dropout,
          .head_dropout = config.probability("classifier_dropout", hidden_dropout)};
}

Model model_of(const std::string& family, const Bert& bert, int64_t first_position) {
  return {.kind = ModelKind::encoder,
          .family = family,
          .vocab_size = bert.words.rows.size,
          .max_positions = bert.positions.rows.size - first_position,
          .first_position = static_cast<int32_t>(first_position),
          .base_prefix = std::string(bert.name) + ".",
          .embedding = std::string(bert.name) + ".embeddings.word_embeddings.weight",
          .body = std::bind_front(&Bert::body, bert),
          .classify_tokens = std::bind_front(&Bert::token_class_scores, bert)};
}

Model read_roberta_as(const std::string& family, const Config& config, int64_t default_vocab) {
  Bert roberta = read_bert_sizes(config, "roberta", default_vocab, 1);
  roberta.positions.padding_row = roberta.words.padding_row;
  Model model = model_of(family, roberta, roberta.positions.padding_row + 1);
  model.tied_names = {{"lm_head.bias", "lm_head.decoder.bias"}, {model.embedding, "lm_head.decoder.weight"}};
  model.logits = [roberta](const Scope& root, Value x) {
    const Scope head = (root / "lm_head").as_new_head();
    x = activate(Nonlinearity::gelu, square_linear(head / "dense", x, roberta.style));
    return roberta.word_scores(root, head, layer_norm(head / "layer_norm", x, roberta.norm_epsilon));
  };
  model.classify = [roberta](const Scope& root, Value x, Dim classes) {
    const Scope head = (root / "classifier").as_new_head();
    return roberta.class_scores(head / "dense", head / "out_proj", dropout(head, x, roberta.head_dropout), classes);
  };
  return model;
}

}  // namespace

Model read_bert(const Config& config) {
  const Bert bert = read_bert_sizes(config, "bert", 30522, 0);
  Model model = model_of("Bert", bert, 0);
  model.tied_names = {{"cls.predictions.bias", "cls.predictions.decoder.bias"},
                      {model.embedding, "cls.predictions.decoder.weight"}};
  model.logits = [bert](const Scope& root, Value x) {
    const Scope head = (root / "cls" / "predictions").as_new_head();
    x = activate(bert.activation, square_linear(head / "transform" / "dense", x, bert.style));
    return bert.word_scores(root, head, layer_norm(head / "transform" / "LayerNorm", x, bert.norm_epsilon));
  };
  model.classify = [bert](const Scope& root, Value x, Dim classes) {
    const Scope head = root.as_new_head();
    return bert.class_scores(head / "bert" / "pooler" / "dense", head / "classifier", x, classes);
  };
  return model;
}

Model read_roberta(const Config& config) { return read_roberta_as("Roberta", config, 50265); }
Model read_xlm_roberta(const Config& config) { return read_roberta_as("XLMRoberta", config, 30522); }

}  // namespace redco
