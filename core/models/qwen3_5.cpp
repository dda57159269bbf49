// Qwen3.5 (Qwen Team, 2026), dense or with experts. Most of its layers have linear attention, and the rest gate theirs.
#include "core/ir/ops/fused/delta_rule.h"
#include "core/ir/ops/movement.h"
#include "core/models/gated_delta_net.h"
#include "core/models/mixture.h"

namespace redco {
namespace {

Value gated_attention(const GroupedAttention& attention, const Scope& scope, Value x, const Tokens& tokens) {
  const Value both = linear(scope / "q_proj", x, {attention.hidden},
                            {attention.kv, attention.group, {"part", 2}, attention.head_dim}, attention.heads_style);
  const Value q = attention.place(scope, select(both, "part", 0), "q", tokens);
  const Value k = attention.place(scope, attention.project(scope, x, "k"), "k", tokens);
  const Value mixed = self_attention(scope, q, k, attention.project(scope, x, "v"), tokens, attention.op);
  return attention.close(scope, mixed * sigmoid(select(both, "part", 1)));
}

GatedDeltaNet read_delta_net(const Config& config, const Decoder& qwen) {
  const auto head_size = [&](const char* key) {
    const int64_t size = config.size(key, 128);
    if (size > DeltaRule::kWidestHead) config.refuse(key, "but redco takes at most 256.");
    return size;
  };
  const int64_t key_heads = config.size("linear_num_key_heads", 16);
  const int64_t value_heads = config.size("linear_num_value_heads", 32);
  if (value_heads % key_heads != 0) config.refuse("linear_num_key_heads", "and must divide linear_num_value_heads.");
  return {.hidden = qwen.words.features,
          .kv = {"kv", key_heads},
          .group = {"group", value_heads / key_heads},
          .key = {"key_dim", head_size("linear_key_head_dim")},
          .value = {"value_dim", head_size("linear_value_head_dim")},
          .tap = {"tap", config.size("linear_conv_kernel_dim", 4)},
          .style = qwen.feed_forward.style,
          .activation = qwen.feed_forward.activation,
          .norm_epsilon = qwen.norm.epsilon};
}

Decoder read_qwen3_5_parts(const Config& config, int64_t hidden, int64_t layers, int64_t kv_heads) {
  Decoder qwen = read_decoder(config, {.vocab = 248320,
                                       .hidden = hidden,
                                       .ffn = 12288,
                                       .layers = layers,
                                       .heads = 16,
                                       .kv_heads = kv_heads,
                                       .head_dim = 256,
                                       .positions = 32768,
                                       .rope = {{.rotated_share = 0.25}}});
  qwen.read_attention_bias(config);
  qwen.norm.is_offset = true;
  qwen.attention.head_norm = qwen.norm;
  config.require_flag("attn_output_gate", true);
  config.ignore({"model_type", "mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"});
  return qwen;
}

Model with_qwen3_5_layers(const std::string& family, Decoder qwen, const Branch& network, const Config& config,
                          ClassHeads heads) {
  const GatedDeltaNet delta_net = read_delta_net(config, qwen);
  const int64_t period = config.size("full_attention_interval", 4);
  const auto is_usually_linear = [&](int64_t layer) { return (layer + 1) % period != 0; };
  for (const bool is_linear : read_layer_types(config, qwen.layer_count, "linear_attention", is_usually_linear)) {
    if (is_linear) {
      qwen.add_layer(delta_net, network, "linear_attn");
    } else {
      qwen.add_layer(std::bind_front(gated_attention, qwen.attention), network);
    }
  }
  Model model = model_of(family, qwen, config, heads);
  model.renamed_classes = {{family + "ForSequenceClassification", family + "TextForSequenceClassification"}};
  model.other_prefixes = {{"model.", "model.language_model."}};
  model.carried_prefixes = {"mtp."};
  model.is_recurrent = true;
  return model;
}

}  // namespace

Model read_qwen3_5_text(const Config& config) {
  const Decoder qwen = read_qwen3_5_parts(config, 4096, 32, 4);
  return with_qwen3_5_layers("Qwen3_5", qwen, Decoder::as_branch(qwen.feed_forward), config, ClassHeads::texts);
}

Model read_qwen3_5_moe_text(const Config& config) {
  Decoder qwen = read_qwen3_5_parts(config, 2048, 40, 2);
  const Mixture mixture = read_mixture(config, qwen, {.count_key = "num_experts", .count = 256, .ffn = 512});
  const FeedForward shared = qwen.feed_forward.with_size(config.size("shared_expert_intermediate_size", 512));
  const auto network = [=](const Scope& scope, Value x, const Tokens& tokens) {
    const Value mixed = mixture(scope, x, tokens);
    const Value gate = sum_to(linear(scope / "shared_expert_gate", x, {shared.hidden}, {{"one", 1}}, shared.style),
                              tokens.ids.shape());
    return mixed + Value(shared(scope / "shared_expert", x) * sigmoid(gate));
  };
  Model model = with_qwen3_5_layers("Qwen3_5Moe", qwen, network, config, ClassHeads::none);
  model.renamed_parts = mixture.experts.renamed_parts();
  return model;
}

Model read_qwen3_5(const Config& config) {
  return within_multimodal(read_qwen3_5_text(config.text_section(/*tied_by_default=*/false)), "Qwen3_5");
}

Model read_qwen3_5_moe(const Config& config) {
  return within_multimodal(read_qwen3_5_moe_text(config.text_section(/*tied_by_default=*/false)), "Qwen3_5Moe");
}

}  // namespace redco
