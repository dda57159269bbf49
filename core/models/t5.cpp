// T5 (Raffel and others, 2019), and with a gated feed-forward layer and a head of its own, T5 1.1 and Flan-T5.
#include <cmath>

#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/activation.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/models/model.h"

namespace redco {
namespace {

// Near distances have a bucket each, and far ones share buckets that widen up to `max_distance`.
struct Buckets {
  Dim all;
  int64_t max_distance;

  // `distance` is from the key forward to the query.
  float of(int64_t distance, bool is_causal) const {
    const int64_t count = is_causal ? all.size : all.size / 2;
    const int64_t first = !is_causal && distance < 0 ? count : 0;
    distance = is_causal ? std::max<int64_t>(distance, 0) : std::abs(distance);
    const int64_t exact = count / 2;
    if (distance < exact) return static_cast<float>(first + distance);
    // In floats, as in transformers: some distances lie on a bucket's border, where rounding decides.
    const float far = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                      static_cast<float>(std::log(static_cast<double>(max_distance) / static_cast<double>(exact)));
    return static_cast<float>(
        first + std::min(exact + static_cast<int64_t>(far * static_cast<float>(count - exact)), count - 1));
  }
};

struct T5 {
  int64_t encoder_layers, decoder_layers;
  Dim hidden, ffn;
  Embedding words;
  MultiHeadAttention attention;
  Buckets buckets;
  LinearStyle opening, closing;
  Nonlinearity activation;
  float norm_epsilon, dropout_rate;
  bool is_gated, scales_outputs, tied;

  // All layers of a stack use the bias that its first one owns.
  Value position_bias(const Scope& stack, const Tokens& tokens, bool is_causal) const {
    const Scope scope = stack / "block.0.layer.0.SelfAttention.relative_attention_bias";
    const Shape heads{attention.heads, {"group", 1}};
    const Value table = (scope / "weight").parameter(concat({buckets.all}, heads), NormalInit{opening.deviation});
    if (tokens.caching.seen) {
      const auto bucket = [*this](std::span<const int64_t> at) { return buckets.of(at[0], /*is_causal=*/true); };
      return lookup(table, scope.constant({DType::i32, {{"distance", tokens.position_count}}}, {bucket}));
    }
    const int64_t length = tokens.ids.shape().back().size;
    const Shape pairs{{"query", length}, {"key", length}};
    const auto bucket = [*this, is_causal](std::span<const int64_t> at) {
      return buckets.of(at[0] - at[1], is_causal);
    };
    return broadcast(lookup(table, scope.constant({DType::i32, pairs}, {bucket})), concat(heads, pairs));
  }

  Value feed_forward(const Scope& scope, Value x) const {
    const auto open = [&](std::string_view name) { return linear(scope / name, x, {hidden}, {ffn}, opening); };
    const Value gate = open(is_gated ? "wi_0" : "wi");
    const Value wide = activate(activation, gate, is_gated ? open("wi_1") : Value{});
    return linear(scope / "wo", dropout(scope / "dropout", wide, dropout_rate), {ffn}, {hidden}, closing);
  }

  Value stack(const Scope& root, const Tokens& tokens, const Source* source) const {
    const bool is_decoder = source != nullptr;
    const Scope scope = root / (is_decoder ? "decoder" : "encoder");
    (scope / "embed_tokens").begin_block(Block::Kind::input);
    Value x = dropout(scope / "input_dropout", embed(root / "shared", tokens.ids, words), dropout_rate);
    const Value bias = position_bias(scope, tokens, is_decoder);
    for (int64_t index = 0; index < (is_decoder ? decoder_layers : encoder_layers); ++index) {
      const Scope block = (scope / "block" / index).begin_block(Block::Kind::layer);
      int64_t branches = 0;
      const auto add_branch = [&](std::string_view name, const auto& branch) {
        const Scope layer = block / "layer" / branches++;
        x = x + dropout(layer, branch(layer / name, rms_norm(layer / "layer_norm", x, norm_epsilon)), dropout_rate);
      };
      add_branch("SelfAttention",
                 [&](const Scope& at, Value y) { return attention.to_self(at, y, tokens, is_decoder, bias); });
      if (is_decoder) {
        add_branch("EncDecAttention",
                   [&](const Scope& at, Value y) { return attention.to_source(at, y, tokens, *source); });
      }
      add_branch("DenseReluDense", std::bind_front(&T5::feed_forward, this));
    }
    x = rms_norm((scope / "final_layer_norm").begin_block(Block::Kind::output), x, norm_epsilon);
    return dropout(scope / "output_dropout", x, dropout_rate);
  }

  Value encoder(const Scope& root, const Tokens& tokens) const { return stack(root, tokens, nullptr); }
  Value decoder(const Scope& root, const Tokens& tokens, const Source& source) const {
    return stack(root, tokens, &source);
  }

  Value logits(const Scope& root, Value x) const {
    if (scales_outputs) x = scale(x, 1 / std::sqrt(static_cast<float>(hidden.size)));
    if (tied) return contract(x, embedding_table(root / "shared", words));
    return linear(root / "lm_head", x, {hidden}, {words.rows}, {words.deviation});
  }
};

Nonlinearity read_activation(const Config& config, const std::string& form) {
  if (form == "relu" || form == "gated-relu") return read_nonlinearity(config, "dense_act_fn", "relu");
  if (form == "gated-gelu") return read_nonlinearity(config, "dense_act_fn", "gelu_new");
  if (form == "gated-silu") return read_nonlinearity(config, "dense_act_fn", "silu");
  config.refuse("feed_forward_proj", "which is not supported. These are: relu, gated-relu, gated-gelu, gated-silu.");
}

}  // namespace

Model read_t5(const Config& config) {
  config.join_names("hidden_size", "d_model");
  config.join_names("num_attention_heads", "num_heads");
  config.join_names("num_hidden_layers", "num_layers");
  config.join_names("head_dim", "d_kv");
  config.require_flag("is_decoder", false);
  config.ignore("n_positions");
  const Dim hidden{"hidden", config.size("d_model", 512)};
  const Dim heads{"kv", config.size("num_heads", 8)};
  const Dim head_dim{"head_dim", config.size("d_kv", 64)};
  const Dim ffn{"ffn", config.size("d_ff", 2048)};
  const Buckets buckets{{"bucket", config.size("relative_attention_num_buckets", 32)},
                        config.size("relative_attention_max_distance", 128)};
  if (buckets.all.size < 4 || buckets.max_distance <= buckets.all.size / 2) {
    config.refuse("relative_attention_num_buckets", "and must be 4 or more, and below twice the largest distance.");
  }
  const double factor = config.number("initializer_factor", 1);
  const auto from = [&](int64_t inputs) { return LinearStyle{static_cast<float>(factor / std::sqrt(inputs))}; };
  const std::string form = config.text("feed_forward_proj", "relu");
  const float dropout_rate = config.probability("dropout_rate", 0.1F);
  const int64_t layers = config.size("num_layers", 6);
  // transformers 5 calls every T5 tied, and tells the later ones by their outputs, which are not scaled.
  const bool is_called_tied = config.flag("tie_word_embeddings", true);
  const bool scales_outputs = config.flag("scale_decoder_outputs", is_called_tied);

  const T5 t5{
      .encoder_layers = layers,
      .decoder_layers = config.size("num_decoder_layers", layers),
      .hidden = hidden,
      .ffn = ffn,
      .words = {{kVocabDim, config.size("vocab_size", 32128)}, hidden, static_cast<float>(factor)},
      // The scores are not scaled: the queries start small instead.
      .attention = {.names = {"q", "k", "v", "o"},
                    .styles = {from(hidden.size * head_dim.size), from(hidden.size), from(hidden.size),
                               from(heads.size * head_dim.size)},
                    .hidden = hidden,
                    .heads = heads,
                    .head_dim = head_dim,
                    .dropout = dropout_rate},
      .buckets = buckets,
      .opening = from(hidden.size),
      .closing = from(ffn.size),
      .activation = read_activation(config, form),
      .norm_epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-6)),
      .dropout_rate = dropout_rate,
      .is_gated = config.flag("is_gated_act", form.starts_with("gated")),
      .scales_outputs = scales_outputs,
      .tied = scales_outputs && is_called_tied,
  };
  return {.kind = ModelKind::encoder_decoder,
          .family = "T5",
          .vocab_size = t5.words.rows.size,
          .max_positions = 65536,  // it has no table of them, but the buckets of so many pairs take 16 GiB
          .start_token = static_cast<int32_t>(config.token({"decoder_start_token_id", "pad_token_id"}).value_or(0)),
          .padding_token = static_cast<int32_t>(config.token("pad_token_id").value_or(0)),
          .embedding = "shared.weight",
          .has_own_head = !t5.tied,
          .untying_json = R"({"tie_word_embeddings": false, "scale_decoder_outputs": true})",
          .tied_names = {{"shared.weight", "encoder.embed_tokens.weight"},
                         {"shared.weight", "decoder.embed_tokens.weight"},
                         {t5.tied ? "shared.weight" : kHeadTensor, t5.tied ? kHeadTensor : "shared.weight"}},
          .never_quantized = "wo",
          .body = std::bind_front(&T5::encoder, t5),
          .decoder = std::bind_front(&T5::decoder, t5),
          .logits = std::bind_front(&T5::logits, t5)};
}

}  // namespace redco
