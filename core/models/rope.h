// Rotary position embedding, as a config describes it.
#pragma once

#include "core/models/attention.h"

namespace redco {

struct Rope {
  std::vector<float> frequencies;  // radians for each position, one for each pair of features; none leaves x as it is
  float amplitude = 1;
  bool interleaved = false;
  std::string name = "rotary_emb";  // of its table, which the layers share
  // LongRoPE has others for an example of more than `short_length` tokens.
  std::vector<float> long_frequencies;
  int64_t short_length = 0;

  Value operator()(const Scope& scope, Value x, const Tokens& tokens) const;
};

std::vector<float> plain_rope_frequencies(float theta, int64_t features);

// transformers' defaults, where the families differ in them.
struct RopeDefaults {
  double theta = 10000;
  double rotated_share = 0;        // of a head's features; 0 if the family always turns them all
  int64_t positions = 2048;        // max_position_embeddings
  const char* parameters = "{}";   // for a config that has none
  int64_t original_positions = 0;  // Phi-3's, for which every kind of scaling also means LongRoPE
};

// `rope_parameters` or the older `rope_scaling`, or else the defaults'.
Config rope_parameters(const Config& config, const RopeDefaults& defaults);
Rope read_rope(const Config& config, int64_t head_dim, const RopeDefaults& defaults);

// For a family that has parameters for each type of layer. An older config has the layer's theta under `theta_key`,
// which may be null, and one `rope_scaling`.
Rope read_layer_rope(const Config& config, const std::string& layer_type, int64_t head_dim,
                     const RopeDefaults& defaults, const char* theta_key, bool takes_scaling);

// What YaRN multiplies the queries and the keys by, when it stretches by `factor`.
double yarn_amplitude(double factor, double weight = 1);

}  // namespace redco
