#include "core/models/decoder.h"

#include <cmath>

#include "core/ir/ops/contract.h"
#include "core/models/mixture.h"

namespace redco {

GroupedAttention GroupedAttention::with_window(int64_t window) const {
  GroupedAttention changed = *this;
  changed.op.mask.window = window;
  return changed;
}

Value GroupedAttention::operator()(const Scope& scope, Value x, const Tokens& tokens) const {
  const Value q = place(scope, project(scope, x, "q"), "q", tokens);
  const Value k = place(scope, project(scope, x, "k"), "k", tokens);
  return close(scope, self_attention(scope, q, k, project(scope, x, "v"), tokens, op));
}

Value GroupedAttention::project(const Scope& scope, Value x, const std::string& name) const {
  return linear(scope / (name + "_proj"), x, {hidden}, name == "q" ? query_heads() : key_heads(), heads_style);
}

Value GroupedAttention::place(const Scope& scope, Value heads, const std::string& name, const Tokens& tokens) const {
  return rope(scope, head_norm ? (*head_norm)(scope / (name + "_norm"), heads) : heads, tokens);
}

Value GroupedAttention::close(const Scope& scope, Value mixed) const {
  return linear(scope / "o_proj", mixed, query_heads(), {hidden}, output_style);
}

void Decoder::read_attention_bias(const Config& config, bool fallback) {
  attention.heads_style.bias = attention.output_style.bias = config.flag("attention_bias", fallback);
}

void Decoder::add_layer(const Branch& mixer, const Branch& network, const std::string& mixer_name,
                        const std::string& network_name) {
  layers.emplace_back([=, norm = norm, factor = residual_scale, probability = residual_dropout](
                          const Scope& layer, Value x, const Tokens& tokens) {
    const auto add_branch = [&](const Branch& branch, const Scope& scope, const char* norm_name) {
      x = x + scale(dropout(scope / "dropout", branch(scope, norm(layer / norm_name, x), tokens), probability), factor);
    };
    add_branch(mixer, layer / mixer_name, "input_layernorm");
    add_branch(network, layer / network_name, "post_attention_layernorm");
    return x;
  });
}

Branch Decoder::as_branch(const FeedForward& network) {
  return [network](const Scope& scope, Value x, const Tokens& /*tokens*/) { return network(scope, x); };
}

Value Decoder::body(const Scope& root, const Tokens& tokens) const {
  Value x = embed_tokens(root, tokens);
  for (int64_t index = 0; index < std::ssize(layers); ++index) x = layers[index](begin_layer(root, index), x, tokens);
  return finish(root, x, tokens);
}

Value Decoder::logits(const Scope& root, Value x) const {
  // Scaling x spares a pass over the logits.
  x = scale(x, logits_scale);
  const Value scores = tied ? contract(x, embedding_table(root / trunk / "embed_tokens", words))
                            : linear(root / "lm_head", x, {words.features}, {words.rows}, {words.deviation});
  return logits_cap > 0 ? Value(soft_capped(scores, logits_cap)) : scores;
}

Value Decoder::embed_tokens(const Scope& root, const Tokens& tokens) const {
  return scale(embed((root / trunk / "embed_tokens").begin_block(Block::Kind::input), tokens.ids, words),
               embedding_scale);
}

Scope Decoder::begin_layer(const Scope& root, int64_t index) const {
  return (root / trunk / "layers" / index).begin_block(Block::Kind::layer);
}

Value Decoder::finish(const Scope& root, Value x, const Tokens& tokens) const {
  const Scope last = (root / trunk / "norm").begin_block(Block::Kind::output);
  sum_up_routers(last, tokens);
  return norm(last, x);
}

Decoder read_decoder(const Config& config, const DecoderDefaults& defaults) {
  const Dim hidden{"hidden", config.size("hidden_size", defaults.hidden)};
  const Dim vocab{kVocabDim, config.size("vocab_size", defaults.vocab)};
  const int64_t heads = config.size("num_attention_heads", defaults.heads);
  const bool has_own_kv_heads = defaults.kv_heads > 0 && !config.is_null("num_key_value_heads");
  const int64_t kv_heads = config.size("num_key_value_heads", has_own_kv_heads ? defaults.kv_heads : heads);
  int64_t head_dim = config.size("head_dim", defaults.head_dim);
  if (head_dim == 0) head_dim = read_head_size(config, "num_attention_heads", heads, hidden.size);
  if (heads % kv_heads != 0) config.refuse("num_key_value_heads", "and must divide num_attention_heads.");
  if (head_dim % 2 != 0) {
    config.refuse({"head_dim", "hidden_size"}, "which gives heads of an odd size; rotary needs pairs.");
  }
  std::optional<RopeDefaults> rope = defaults.rope;
  if (rope) rope->positions = defaults.positions;
  const LinearStyle style{static_cast<float>(config.number("initializer_range", 0.02))};
  return {.trunk = config.is_section() ? "model.language_model" : "model",
          .words = {vocab, hidden, style.deviation, read_padding_row(config, vocab.size, defaults.padding_row)},
          .layer_count = config.size("num_hidden_layers", defaults.layers),
          .max_positions = config.size("max_position_embeddings", defaults.positions),
          .tied = config.flag("tie_word_embeddings", defaults.tied),
          .norm = {static_cast<float>(config.number("rms_norm_eps", defaults.epsilon))},
          .attention = {.hidden = hidden,
                        .kv = {"kv", kv_heads},
                        .group = {"group", heads / kv_heads},
                        .head_dim = {"head_dim", head_dim},
                        .heads_style = style,
                        .output_style = style,
                        .op = {.scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                               .mask = {.causal = true},
                               .dropout = config.probability("attention_dropout", 0)},
                        .rope = rope ? read_rope(config, head_dim, *rope) : Rope{}},
          .feed_forward = {hidden,
                           {"ffn", config.size("intermediate_size", defaults.ffn)},
                           style,
                           read_nonlinearity(config, defaults.activation_key, defaults.activation)}};
}

int64_t read_window(const Config& config, int64_t fallback) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", fallback);
}

std::vector<bool> read_layer_types(const Config& config, int64_t layer_count, const std::string& kind,
                                   const std::function<bool(int64_t layer)>& is_kind) {
  const std::vector<std::string> types = config.texts("layer_types");
  const auto count = std::ranges::count(types, kind);
  if (count + std::ranges::count(types, "full_attention") != std::ssize(types))
    config.refuse("layer_types", "and each must be full_attention or " + kind + ".");
  std::vector<bool> found(layer_count);
  for (int64_t layer = 0; layer < layer_count; ++layer) found[layer] = is_kind(layer);
  if (types.empty()) return found;
  if (std::ssize(types) != layer_count && (count > 0 || std::ranges::count(found, true) > 0))
    config.refuse("layer_types", "and must name each layer's.");
  for (int64_t layer = 0; layer < layer_count; ++layer) found[layer] = count > 0 && types[layer] == kind;
  return found;
}

std::vector<int64_t> read_layer_windows(const Config& config, int64_t layer_count, int64_t window,
                                        const std::function<bool(int64_t layer)>& slides) {
  std::vector<int64_t> windows;
  const auto has_window = [&](int64_t layer) { return window > 0 && slides(layer); };
  for (const bool is_sliding : read_layer_types(config, layer_count, "sliding_attention", has_window)) {
    if (is_sliding && window == 0)
      config.refuse("layer_types", "and each must be full_attention in a model with no window.");
    windows.push_back(is_sliding ? window : 0);
  }
  return windows;
}

Model model_of(const std::string& family, const Decoder& decoder, const Config& config, ClassHeads heads) {
  Model model = plain_decoder(family, decoder.words, decoder.trunk + ".embed_tokens.weight", decoder.tied);
  model.max_positions = decoder.max_positions;
  model.base_prefix = "model.";
  model.router_aux_loss_coef = decoder.router_aux_loss_coef;
  const auto shared = std::make_shared<const Decoder>(decoder);
  model.body = std::bind_front(&Decoder::body, shared);
  model.logits = std::bind_front(&Decoder::logits, shared);
  if (heads == ClassHeads::none) model.classify = nullptr;
  if (heads == ClassHeads::texts_and_tokens)
    model.classify_tokens =
        decoder_token_head(config, "score", decoder.words, config.flag("token_classification_bias", true));
  return model;
}

Model within_multimodal(Model text, const std::string& family) {
  text.family = family;
  text.renamed_classes = {{family + "ForCausalLM", family + "ForConditionalGeneration"}};
  text.classify = text.classify_tokens = nullptr;
  text.other_prefixes = {{"model.language_model.", "language_model.model."}, {"lm_head.", "language_model.lm_head."}};
  for (const std::string part :
       {"vision_tower.", "multi_modal_projector.", "visual.", "audio_tower.", "embed_vision.", "embed_audio."})
    text.carried_prefixes.insert(text.carried_prefixes.end(), {part, "model." + part});
  return text;
}

}  // namespace redco
