// The update of a large table, at the cost of the rows that a step has read.
#pragma once

#include <string_view>

#include "core/ir/op_rules.h"

namespace redco {

// (i32 ids) -> (i32 first like ids, i32 distinct [slot]), with a slot for each id, in row-major order.
// `first` has the earliest slot with the same id, and `distinct` the id in that slot alone. All else is -1, as is all
// that belongs to an id outside the table.
struct DistinctIds {
  static constexpr std::string_view kName = "distinct_ids";

  int64_t table_rows = 0;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
};

// (f32 learning_rate, f32 gradient_factor, f32 gradients [slot, features...], i32 ids [slot], f32 table [row,
//  features...] [, f32 sums like the table]) -> nothing. No id of the shard stands twice.
// It does what torch.optim's SGD does, or with the sums its Adagrad, and nothing if the factor is NaN.
struct SparseUpdate {
  static constexpr std::string_view kName = "sparse_update";
  static constexpr float kAdagradEpsilon = 1e-10F;

  bool fits(const Signature& signature) const;
  OpRules rules(const Signature& signature) const;
  double bytes(const OperandBytes& operands) const;
};

}  // namespace redco
