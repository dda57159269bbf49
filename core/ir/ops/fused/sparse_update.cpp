#include "core/ir/ops/fused/sparse_update.h"

namespace redco {

// It does not count the slots, since the planner changes the number of rows in a finished graph.
bool DistinctIds::fits(const Signature& signature) const {
  return signature.has_counts(1, 2) && signature.outputs[0] == signature.inputs[0] && signature.outputs[1].size() == 1;
}

OpRules DistinctIds::rules(const Signature& signature) const {
  return {.whole = names_of(concat(signature.inputs[0], signature.outputs[1])),
          .integer_inputs = {0},
          .integer_outputs = {0, 1}};
}

bool SparseUpdate::fits(const Signature& signature) const {
  if (!signature.has_counts(5, 0) && !signature.has_counts(6, 0)) return false;
  const Shape& table = signature.inputs[4];
  return !table.empty() && signature.inputs.back() == table && signature.inputs[3].size() == 1 &&
         signature.inputs[2] == concat(signature.inputs[3], without(table, {table[0]}));
}

OpRules SparseUpdate::rules(const Signature& signature) const {
  return {.whole = names_of(signature.inputs[3]), .mutated = {4, 5}, .integer_inputs = {3}};
}

double SparseUpdate::bytes(const OperandBytes& operands) const {
  return operands.inputs[2] * static_cast<double>(1 + 2 * (operands.inputs.size() - 4));
}

}  // namespace redco
