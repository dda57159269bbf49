// What the tasks that learn from a chosen and a rejected answer share. A row holds the two texts, the chosen one first,
// so in a batch each even example has its partner after it.
#pragma once

#include "core/data/examples/encoder.h"
#include "core/tasks/task.h"

namespace redco {

Columns preference_columns(Evidence evidence);

// Each text is its prompt and its answer, of which the answer is trained. It is empty if either answer is.
Example encode_pair(const MatchedRecord& record, ExampleEncoder& encoder);

// Of a value for each example: the chosen one's less the rejected one's, at the place of the chosen one.
Value lead_over_rejected(Value x);

// Over the whole batch's pairs, of the values at the places of the chosen answers, or of the rejected ones.
enum class Side : uint8_t { chosen, rejected };
Value mean_of_pairs(Graph& graph, BatchShape shape, const Expr& x, Side side = Side::chosen);

inline Shape examples_of(BatchShape shape) { return {{kBatchDim, shape.rows}, {"example", shape.examples_in_row()}}; }

}  // namespace redco
