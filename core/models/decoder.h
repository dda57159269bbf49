// What today's decoders have in common: rotary attention with grouped queries, gated feed-forward layers and RMS norms.
// A family reads the usual parts, changes some, and lists its layers.
#pragma once

#include "core/models/model.h"
#include "core/models/rope.h"

namespace redco {

// A whole layer, or a part of one.
using Branch = std::function<Value(const Scope& scope, Value x, const Tokens& tokens)>;

struct GroupedAttention {
  Dim hidden, kv, group, head_dim;
  LinearStyle heads_style, output_style;
  Attention op;
  Rope rope;
  std::optional<RmsNorm> head_norm;  // of the queries and of the keys

  Shape query_heads() const { return {kv, group, head_dim}; }
  Shape key_heads() const { return {kv, head_dim}; }
  GroupedAttention with_window(int64_t window) const;

  Value operator()(const Scope& scope, Value x, const Tokens& tokens) const;

  // Its steps, for a family that changes one. `name` is q, k or v.
  Value project(const Scope& scope, Value x, const std::string& name) const;
  Value place(const Scope& scope, Value heads, const std::string& name, const Tokens& tokens) const;
  Value close(const Scope& scope, Value mixed) const;
};

// transformers' defaults, where the families differ in them. 0 is one that follows from the other sizes.
struct DecoderDefaults {
  int64_t vocab = 0, hidden = 4096, ffn = 0, layers = 32, heads = 32, kv_heads = 0, head_dim = 0, positions = 2048;
  double epsilon = 1e-6;
  bool tied = false;
  int64_t padding_row = -1;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
  std::optional<RopeDefaults> rope = RopeDefaults{};  // none if the family reads its own
};

struct Decoder {
  std::string trunk;  // the module that holds the embedding and the layers
  Embedding words;
  int64_t layer_count = 0;
  int64_t max_positions = 0;
  bool tied = false;
  RmsNorm norm;
  GroupedAttention attention;  // these two are a usual layer's
  FeedForward feed_forward;
  float embedding_scale = 1, residual_scale = 1, logits_scale = 1, logits_cap = 0, residual_dropout = 0;
  std::optional<double> router_aux_loss_coef;
  std::vector<Branch> layers;

  void read_attention_bias(const Config& config, bool fallback = false);

  // Each branch reads a norm of x, and adds to x.
  void add_layer(const Branch& mixer, const Branch& network, const std::string& mixer_name = "self_attn",
                 const std::string& network_name = "mlp");
  void add_layer(const Branch& mixer) { add_layer(mixer, as_branch(feed_forward)); }
  static Branch as_branch(const FeedForward& network);

  Value body(const Scope& root, const Tokens& tokens) const;
  Value logits(const Scope& root, Value x) const;

  // The steps of `body`.
  Value embed_tokens(const Scope& root, const Tokens& tokens) const;
  Scope begin_layer(const Scope& root, int64_t index) const;
  Value finish(const Scope& root, Value x, const Tokens& tokens) const;
};

// With no layers yet.
Decoder read_decoder(const Config& config, const DecoderDefaults& defaults);

// `sliding_window`, or 0 if there is none.
int64_t read_window(const Config& config, int64_t fallback);

// Whether each layer is of the type `kind`, and not full_attention. `is_kind` decides without `layer_types`.
std::vector<bool> read_layer_types(const Config& config, int64_t layer_count, const std::string& kind,
                                   const std::function<bool(int64_t layer)>& is_kind);

// The same for a window, which is `window` or 0 in each.
std::vector<int64_t> read_layer_windows(const Config& config, int64_t layer_count, int64_t window,
                                        const std::function<bool(int64_t layer)>& slides);

// Which heads for classes transformers has for a family.
enum class ClassHeads : uint8_t { none, texts, texts_and_tokens };

Model model_of(const std::string& family, const Decoder& decoder, const Config& config, ClassHeads heads);

// A text model within a multimodal one, whose other parts are carried through.
Model within_multimodal(Model text, const std::string& family);

}  // namespace redco
