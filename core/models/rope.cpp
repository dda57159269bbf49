#include "core/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/ir/ops/fused/rotary.h"

namespace redco {
namespace {

constexpr const char* kOriginalPositions = "original_max_position_embeddings";

// What every kind of scaling starts from.
struct Stretch {
  Config parameters;
  float theta;
  int64_t positions, original_positions;

  double factor_or_ratio() const {
    return parameters.positive_number("factor",
                                      static_cast<double>(positions) / static_cast<double>(original_positions));
  }
};

// Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between.
void stretch_long_waves(Rope& rope, const Stretch& stretch) {
  const Config& parameters = stretch.parameters;
  const double factor = parameters.positive_number("factor");
  const double low = parameters.positive_number("low_freq_factor");
  const double high = parameters.positive_number("high_freq_factor");
  if (high <= low) parameters.refuse("high_freq_factor", "and must be more than low_freq_factor.");
  for (float& frequency : rope.frequencies) {
    const double turns = static_cast<double>(stretch.original_positions) * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

// YaRN (Peng and others, 2023) blends by the pair's index, and sharpens the scores.
void stretch_by_yarn(Rope& rope, const Stretch& stretch) {
  const Config& parameters = stretch.parameters;
  const double factor = stretch.factor_or_ratio();
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(static_cast<double>(stretch.original_positions) / (turns * 2 * std::numbers::pi)) /
           std::log(stretch.theta);
  };
  double low = pair_with(parameters.positive_number("beta_fast", 32));
  double high = pair_with(parameters.positive_number("beta_slow", 1));
  const bool truncates = parameters.flag("truncate", true);
  low = std::max(truncates ? std::floor(low) : low, 0.0);
  high = std::min(truncates ? std::ceil(high) : high, 2 * pairs - 1);
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const double slowed = std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    rope.frequencies[pair] = static_cast<float>(rope.frequencies[pair] * (1 - slowed + slowed / factor));
  }
  const double own = parameters.number("mscale", 0);
  const double of_all = parameters.number("mscale_all_dim", 0);
  const double usual =
      own > 0 && of_all > 0 ? yarn_amplitude(factor, own) / yarn_amplitude(factor, of_all) : yarn_amplitude(factor);
  rope.amplitude = static_cast<float>(parameters.positive_number("attention_factor", usual));
  parameters.ignore({"max_position_embeddings", "finetuned"});
}

// LongRoPE (Ding and others, 2024) lists a factor for each pair.
void stretch_by_lists(Rope& rope, const Stretch& stretch) {
  const auto slowed_by = [&](const char* key) {
    const std::vector<double> factors = stretch.parameters.numbers(key);
    std::vector<float> frequencies = rope.frequencies;
    if (factors.size() != frequencies.size() || std::ranges::any_of(factors, [](double each) { return each <= 0; }))
      stretch.parameters.refuse(key, "and must give a positive factor for each pair of the features that turn.");
    for (size_t pair = 0; pair < factors.size(); ++pair) frequencies[pair] /= static_cast<float>(factors[pair]);
    return frequencies;
  };
  rope.long_frequencies = slowed_by("long_factor");
  rope.frequencies = slowed_by("short_factor");
  rope.short_length = stretch.original_positions;
  const double growth =
      std::log(std::max(stretch.factor_or_ratio(), 1.0)) / std::log(std::max<int64_t>(rope.short_length, 2));
  rope.amplitude = static_cast<float>(stretch.parameters.positive_number("attention_factor", std::sqrt(1 + growth)));
}

Rope rope_from(const Config& config, const Config& parameters, double theta, int64_t head_dim,
               const RopeDefaults& defaults) {
  const ConfigKey type_key{"rope_type", "type"};
  std::string type = parameters.text(type_key, "default");
  if (defaults.original_positions > 0 && (type == "su" || type == "yarn")) type = "longrope";
  const char* const share_key = "partial_rotary_factor";
  const double share =
      parameters.number(share_key, config.number(share_key, defaults.rotated_share > 0 ? defaults.rotated_share : 1));
  const bool is_proportional = type == "proportional";
  const auto features = is_proportional ? head_dim : static_cast<int64_t>(static_cast<double>(head_dim) * share);
  if (share > 1 || features < 2 || features % 2 != 0 ||
      (share != 1 && defaults.rotated_share == 0 && !is_proportional)) {
    (parameters.has(share_key) ? parameters : config)
        .refuse(share_key, defaults.rotated_share == 0 ? "and only 1 is supported."
                                                       : "and must leave an even number of a head's features.");
  }

  const int64_t positions = config.size("max_position_embeddings", defaults.positions);
  const int64_t listed = parameters.size(kOriginalPositions, positions);
  const Stretch stretch{
      parameters, static_cast<float>(theta), positions,
      config.size(kOriginalPositions, defaults.original_positions > 0 ? defaults.original_positions : listed)};
  Rope rope{plain_rope_frequencies(stretch.theta, features)};
  // Keys that are left over from another kind of scaling, and those for the positions of images.
  parameters.ignore({"factor", "low_freq_factor", "high_freq_factor", "mrope_section", "mrope_interleaved"});
  if (!parameters.has(type_key) && parameters.number("factor", 1) != 1)
    parameters.refuse("factor", "but no rope_type says how to scale. Set it, to linear or yarn for instance.");
  if (type == "linear" || is_proportional) {
    const auto factor =
        static_cast<float>(parameters.positive_number("factor", is_proportional ? std::optional(1.0) : std::nullopt));
    for (float& frequency : rope.frequencies) frequency /= factor;
    if (is_proportional)
      std::fill(rope.frequencies.begin() + static_cast<int64_t>(share * static_cast<double>(head_dim) / 2),
                rope.frequencies.end(), 0.0F);
  } else if (type == "llama3") {
    stretch_long_waves(rope, stretch);
  } else if (type == "yarn") {
    stretch_by_yarn(rope, stretch);
  } else if (type == "longrope") {
    stretch_by_lists(rope, stretch);
  } else if (type != "default" && type != "dynamic") {  // which differs only beyond the model's positions
    parameters.refuse(
        type_key, "which is not supported. These are: default, linear, dynamic, llama3, yarn, longrope, proportional.");
  }
  return rope;
}

}  // namespace

Value Rope::operator()(const Scope& scope, Value x, const Tokens& tokens) const {
  if (frequencies.empty()) return x;
  // The long examples' angles follow the short ones' in one table.
  const int64_t count = tokens.position_count;
  const bool has_long = short_length > 0 && count > short_length;
  const auto element = [rope = *this, count](std::span<const int64_t> at) {
    const float angle =
        static_cast<float>(at[0] % count) * (at[0] < count ? rope.frequencies : rope.long_frequencies)[at[2]];
    return rope.amplitude * (at[1] == 0 ? std::cos(angle) : std::sin(angle));
  };
  const Shape shape{{"angle", has_long ? 2 * count : count}, {"cos_sin", 2}, {"pair", std::ssize(frequencies)}};
  const Value rows = has_long ? Value(tokens.positions + less(short_length, tokens.lengths) * count) : tokens.positions;
  return rotate({interleaved}, x, rows, (scope.root() / name).constant({DType::f32, shape}, {element}));
}

std::vector<float> plain_rope_frequencies(float theta, int64_t features) {
  // In floats, as transformers has them: at long positions the rounding is part of what the model learned.
  std::vector<float> frequencies(features / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] = 1 / std::pow(theta, static_cast<float>(2 * pair) / static_cast<float>(features));
  }
  return frequencies;
}

Config rope_parameters(const Config& config, const RopeDefaults& defaults) {
  const ConfigKey key{"rope_scaling", "rope_parameters"};
  return config.has(key) ? config.section(key) : Config(defaults.parameters, "the defaults");
}

Rope read_rope(const Config& config, int64_t head_dim, const RopeDefaults& defaults) {
  const Config parameters = rope_parameters(config, defaults);
  const double theta = parameters.positive_number("rope_theta", config.positive_number("rope_theta", defaults.theta));
  if (static_cast<float>(config.positive_number("rope_theta", theta)) != static_cast<float>(theta)) {
    config.refuse("rope_theta", "but rope_parameters has another, which wins. Set rope_parameters.rope_theta.");
  }
  return rope_from(config, parameters, theta, head_dim, defaults);
}

Rope read_layer_rope(const Config& config, const std::string& layer_type, int64_t head_dim,
                     const RopeDefaults& defaults, const char* theta_key, bool takes_scaling) {
  const Config all =
      config.has("rope_parameters") ? config.section("rope_parameters") : Config(defaults.parameters, "the defaults");
  const Config own = all.section({layer_type});
  const double theta = own.positive_number(
      "rope_theta", theta_key == nullptr ? defaults.theta : config.positive_number(theta_key, defaults.theta));
  const bool is_scaled = config.has("rope_scaling") && takes_scaling;
  Rope rope = rope_from(config, is_scaled ? config.section("rope_scaling") : own, theta, head_dim, defaults);
  rope.name += "." + layer_type;
  return rope;
}

double yarn_amplitude(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

}  // namespace redco
