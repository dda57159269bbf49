// Llama 1 to 3 (Touvron and others, 2023), and the families that differ from it in a detail: Mistral, Qwen2, Qwen3 and
// SmolLM3.
#include "core/models/decoder.h"

namespace redco {
namespace {

void add_windowed_layers(Decoder& decoder, const Config& config, int64_t window, double first_sliding) {
  const auto slides = [&](int64_t layer) { return static_cast<double>(layer) >= first_sliding; };
  for (const int64_t each : read_layer_windows(config, decoder.layer_count, window, slides))
    decoder.add_layer(decoder.attention.with_window(each));
}

void add_qwen_layers(Decoder& qwen, const Config& config) {
  config.ignore("sliding_window");
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0;
  add_windowed_layers(qwen, config, window, config.number("max_window_layers", 28));
}

}  // namespace

Model read_llama(const Config& config) {
  Decoder llama = read_decoder(config, {.vocab = 32000, .ffn = 11008});
  // transformers refuses this even when head_dim is given.
  read_head_size(config, "num_attention_heads", 32, llama.words.features.size);
  llama.read_attention_bias(config);
  llama.feed_forward.style.bias = config.flag("mlp_bias", false);
  add_windowed_layers(llama, config, 0, 0);
  return model_of("Llama", llama, config, ClassHeads::texts_and_tokens);
}

Model read_mistral(const Config& config) {
  Decoder mistral = read_decoder(config, {.vocab = 32000, .ffn = 14336, .kv_heads = 8, .positions = 131072});
  add_windowed_layers(mistral, config, read_window(config, 4096), 0);
  return model_of("Mistral", mistral, config, ClassHeads::texts_and_tokens);
}

Model read_qwen2(const Config& config) {
  Decoder qwen = read_decoder(config, {.vocab = 151936, .ffn = 22016, .kv_heads = 32, .positions = 32768});
  qwen.attention.heads_style.bias = true;
  config.ignore("attention_bias");  // it has these biases, whatever that says
  add_qwen_layers(qwen, config);
  return model_of("Qwen2", qwen, config, ClassHeads::texts_and_tokens);
}

Model read_qwen3(const Config& config) {
  Decoder qwen =
      read_decoder(config, {.vocab = 151936, .ffn = 22016, .kv_heads = 32, .head_dim = 128, .positions = 32768});
  qwen.read_attention_bias(config);
  qwen.attention.head_norm = qwen.norm;
  add_qwen_layers(qwen, config);
  return model_of("Qwen3", qwen, config, ClassHeads::texts_and_tokens);
}

// Some of its layers have no positions at all.
Model read_smollm3(const Config& config) {
  Decoder smol = read_decoder(config, {.vocab = 128256,
                                       .hidden = 2048,
                                       .ffn = 11008,
                                       .layers = 36,
                                       .heads = 16,
                                       .kv_heads = 4,
                                       .positions = 32768,
                                       .tied = true,
                                       .padding_row = 128004,
                                       .rope = {{.theta = 2e6}}});
  smol.read_attention_bias(config);
  smol.feed_forward.style.bias = config.flag("mlp_bias", false);
  const std::vector<double> listed = config.numbers("no_rope_layers");  // despite its name, 1 is a layer with rotary
  if (!listed.empty() && std::ssize(listed) < smol.layer_count)
    config.refuse("no_rope_layers", "and must have a number for each layer.");
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  const auto lacks_rope = [&](int64_t layer) {
    return listed.empty() ? (layer + 1) % interval == 0 : listed[layer] == 0;
  };
  config.ignore("sliding_window");
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config, 0) : 0;
  for (const int64_t each : read_layer_windows(config, smol.layer_count, window, lacks_rope)) {
    GroupedAttention attention = smol.attention.with_window(each);
    if (lacks_rope(std::ssize(smol.layers))) attention.rope = {};
    smol.add_layer(attention);
  }
  return model_of("SmolLM3", smol, config, ClassHeads::texts_and_tokens);
}

}  // namespace redco
