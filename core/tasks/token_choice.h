// From one row of scores, a score for each token of the vocabulary, to the tokens that may come next.
#pragma once

#include <span>

#include "core/tasks/decoding_rules.h"

namespace redco {

// The tokens that a decoder has seen, of which the last `generated` are not the prompt's.
struct Sequence {
  std::vector<int32_t> tokens;
  int64_t generated = 0;
};

// Whether `constrain` may change a score.
bool is_constrained(const DecodingRules& rules, const Sequence& sequence);

// Applies the penalty, the bans and the forced tokens, as transformers' logits processors do.
void constrain(const DecodingRules& rules, const Sequence& sequence, std::span<float> scores);

struct ScoredToken {
  float score;
  int32_t token;
};

// Best first, and the lower id first among equals. Minus infinity and NaN are left out, so there may be fewer.
std::vector<ScoredToken> best_tokens(std::span<const float> scores, int64_t count);

// A draw under temperature, top_k and top_p. It is token 0 if none is possible.
int32_t sample_token(const DecodingRules& rules, std::span<const float> scores, uint64_t random_key);

}  // namespace redco
