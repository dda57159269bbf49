// What Gemma 2, 3 and 4 share.
#pragma once

#include "core/models/decoder.h"

namespace redco {

// With no layers yet, and no rotary.
Decoder read_gemma_parts(const Config& config, int64_t default_vocab, int64_t default_layers, int64_t default_positions,
                         double default_cap);

// A cap on logits or scores, or 0 if there is none.
float read_soft_cap(const Config& config, const char* key, double fallback);

}  // namespace redco
