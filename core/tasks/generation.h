// Generation with a cache of keys and values, in two passes: one reads the prompts, and one adds a token to each beam.
//
// A row's beams take the place of its sequence, and share its cache. The prompt fills the first slots, each later pass
// adds a slot for each beam, and a beam lists the slots of its own past. The shape's `target_length` is the most new
// tokens.
#pragma once

#include "core/tasks/inputs.h"

namespace redco {

// The inputs that Caching describes. The last places of the prompts are kPicksInput.
constexpr const char* kFirstSlotInput = "first_slot";
constexpr const char* kSeenInput = "seen";
constexpr const char* kParentsInput = "parents";

struct CacheSizes {
  int64_t places = 0;  // of one beam's past
  int64_t slots = 0;
  int64_t beams = 1;
};

// The input of one pass.
Tokens cached_tokens(Graph& graph, const Model& model, const Stack& stack, CacheSizes sizes, bool reads_prompts);

void add_prompt_pass(const Scope& root, const Model& model, BatchShape shape);
void add_token_pass(const Scope& root, const Model& model, BatchShape shape);

// An encoder-decoder has a source for each prompt, and a decoder has none.
std::vector<Prediction> generate(std::span<const Row> prompts, std::span<const Row> sources, const Collation& collation,
                                 const RunPass& run);

}  // namespace redco
