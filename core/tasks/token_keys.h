// Random keys for each token, so that its dropout masks follow its example and its position in that, and not the place
// where it was packed. Each is a key as Random takes it: the step's, the number of the row within the step, and the
// position in that row.
#pragma once

#include "core/tasks/task.h"

namespace redco {

constexpr int64_t kTokenKeyWords = 4;
constexpr const char* kPickKeysInput = "pick_keys";

// In any other shape, an element's own coordinates are those already.
inline bool needs_token_keys(BatchShape shape) { return shape.packed || shape.picks > 0; }

// The step's words are left as zeros.
BatchInput token_key_field(Per per);
std::vector<BatchInput> token_key_fields(std::span<const BatchInput> inputs);

// Adds the step's key to the batch, alone and in each token's.
void set_random_keys(Batch& batch, uint64_t step_key);

// Gives each node that draws for tokens the keys of those tokens. `inputs` are the task's.
Graph draw_by_token(const Graph& forward, std::span<const BatchInput> inputs);

}  // namespace redco
