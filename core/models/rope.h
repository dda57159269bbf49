// The angles of rotary position embedding, as a config describes them.
#pragma once

#include "core/models/config.h"
#include "core/models/scope.h"

namespace redco {

// Radians for each position, one for each pair of features.
std::vector<float> plain_rope_frequencies(float theta, int64_t features);

// From `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
std::vector<float> read_rope_frequencies(const Config& config, int64_t head_dim);

// The table that `rotate` takes.
Value rope_table(const Scope& scope, const std::vector<float>& frequencies, int64_t positions);

}  // namespace redco
