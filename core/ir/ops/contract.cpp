#include "core/ir/ops/contract.h"

#include "core/base/error.h"
#include "core/ir/graph.h"

namespace redco {
namespace {

bool is_matrix(const Shape& shape, const Shape& free, const Shape& summed) {
  return shape == concat(free, summed) || shape == concat(summed, free);
}

// Whether the columns of `operand`, read as a matrix, are its last dimension alone.
bool has_plain_rows(const Shape& operand, const Shape& other) {
  const size_t rank = operand.size();
  return rank < 2 || has_dim(other, operand[rank - 1].name) != has_dim(other, operand[rank - 2].name);
}

// The order of the operands decides the order of the result's dimensions.
Value contract_to(Value a, Value b, const Shape& shape) {
  return ends_with(shape, without(b.shape(), a.shape())) ? contract(a, b) : contract(b, a);
}

}  // namespace

OpRules Contract::rules(const Signature& signature) const {
  const Shape& a = signature.inputs[0];
  const Shape& b = signature.inputs[1];
  return {.linear = {0, 1},
          .accumulating = {0},
          .takes_padded_rows = has_plain_rows(a, b) && has_plain_rows(b, a) && without(b, a).size() == 1,
          .narrow_inputs = Operands::all(),
          .narrow_outputs = {0},
          .may_stay_wide = true};
}

Gradients Contract::gradient(const Backward& node) const {
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  const Value dy = node.output_gradients[0];
  return {contract_to(dy, b, a.shape()), contract_to(dy, a, b.shape())};
}

double Contract::flops(const Signature& signature) const {
  const auto columns = element_count(without(signature.inputs[1], signature.inputs[0]));
  return 2.0 * static_cast<double>(element_count(signature.inputs[0])) * static_cast<double>(columns);
}

Value contract(Value a, Value b) {
  const Shape rows = without(a.shape(), b.shape());
  const Shape columns = without(b.shape(), a.shape());
  const Shape summed = without(a.shape(), rows);
  ensure(is_matrix(a.shape(), rows, summed) && is_matrix(b.shape(), columns, summed),
         "[{}] and [{}] are not a matrix product", to_string(a.shape()), to_string(b.shape()));
  return a.graph->add(Contract{}, {a, b}, {a.dtype(), concat(rows, columns)});
}

}  // namespace redco
