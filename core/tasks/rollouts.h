// Generation for training: several sampled answers to each of many prompts.
//
// A row of the batch is a pool. Its KV cache has places for some prompts, each read once for all its answers, and then
// a ring of slots, to which each pass adds one for every answer under way. An answer lists the slots that it sees, so
// it may run in any lane of its pool. When it ends, its lane goes to a waiting prompt, or a narrower pass takes over.
#pragma once

#include "core/tasks/task.h"

namespace redco {

struct RolloutShape {
  int64_t pools = 0;
  int64_t prompt_places = 0;  // in a pool
  int64_t new_tokens = 0;
  // There is a pass for each of these, in this order. Both fall.
  std::vector<int64_t> widths;  // the lanes of a pool
  std::vector<int64_t> prompt_lengths;
  std::optional<double> temperature;  // if the device draws the tokens; otherwise it gives all their scores

  int passes() const { return static_cast<int>(widths.size() + prompt_lengths.size()); }
};

struct RolloutNeeds {
  int64_t prompts = 0;  // at a time
  int64_t group_size = 0;
  int64_t longest_prompt = 0;
  int64_t devices = 0;
  std::optional<int64_t> most_lanes;
};

RolloutShape choose_rollout_shape(const Model& model, const RolloutNeeds& needs, const DecodingRules& rules);

void add_rollout_pass(const Scope& root, const Model& model, const RolloutShape& shape, int pass);

// The answers to the first prompt, then those to the next, and so on; each with its end token, if it has one. Their
// draws follow the collation's seed and its numbers for the rows.
std::vector<std::vector<int32_t>> roll_out(std::span<const Row> prompts, int64_t group_size, const RolloutShape& shape,
                                           const Collation& collation, const RunPass& run);

}  // namespace redco
