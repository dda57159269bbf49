// Phi-3 and Phi-4 (Abdin and others, 2024), whose files keep several projections in one matrix.
#include "core/models/decoder.h"

namespace redco {

Model read_phi3(const Config& config) {
  Decoder phi = read_decoder(config, {.vocab = 32064,
                                      .hidden = 3072,
                                      .ffn = 8192,
                                      .positions = 4096,
                                      .epsilon = 1e-5,
                                      .padding_row = 32000,
                                      .rope = {{.rotated_share = 1, .original_positions = 4096}}});
  phi.feed_forward.is_fused = true;
  phi.residual_dropout = config.probability("resid_pdrop", 0);
  // The published configs name their own code, which is transformers', and have keys that only that code read.
  config.ignore({"auto_map", "full_attn_mod", "interpolate_factor"});
  const auto attend = [attention = phi.attention.with_window(read_window(config, 0))](const Scope& scope, Value x,
                                                                                      const Tokens& tokens) {
    const Shape keys = attention.key_heads();
    const std::vector<Value> qkv =
        fused_linear(scope / "qkv_proj", x, {attention.hidden},
                     {{"q", attention.query_heads()}, {"k", keys}, {"v", keys}}, attention.heads_style);
    const Value q = attention.rope(scope, qkv[0], tokens);
    const Value k = attention.rope(scope, qkv[1], tokens);
    return attention.close(scope, self_attention(scope, q, k, qkv[2], tokens, attention.op));
  };
  for (int64_t layer = 0; layer < phi.layer_count; ++layer) phi.add_layer(attend);
  return model_of("Phi3", phi, config, ClassHeads::texts_and_tokens);
}

}  // namespace redco
