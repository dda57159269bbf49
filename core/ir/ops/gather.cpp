#include "core/ir/ops/gather.h"

#include <algorithm>

#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/movement.h"

namespace redco {
namespace {

// The operands, as the op needs them to lie.
struct GatherShapes {
  Shape table, ids, gathered;
};

GatherShapes arrange_gather(const Shape& table, const Dim& row, const Shape& ids) {
  const auto at_row = table.begin() + find_dim(table, row.name);
  const Shape together = shared(table, ids);
  const Shape outer = concat(without({table.begin(), at_row}, ids), together);
  const Shape inner = without({at_row + 1, table.end()}, ids);
  const Shape others = without(ids, table);
  return {concat(concat(outer, {row}), inner), concat(together, others), concat(concat(outer, others), inner)};
}

bool is_gather(const Shape& table, const Shape& ids, const Shape& gathered) {
  const Shape rows = without(table, gathered);
  if (rows.size() != 1) return false;
  const GatherShapes shapes = arrange_gather(table, rows[0], ids);
  return shapes.table == table && shapes.ids == ids && shapes.gathered == gathered;
}

// The rows of a table, under a name that its ids do not have.
Dim apart_from(const Dim& row, const Shape& ids) {
  return has_dim(ids, row.name) ? with_suffix({row}, "_source")[0] : row;
}

Value add_gather(const Gather& op, Value table, Symbol dim, Value ids) {
  const Dim row = apart_from(dim_named(table.shape(), dim), ids.shape());
  table = rename(table, dim, row.name);
  const GatherShapes shapes = arrange_gather(table.shape(), row, ids.shape());
  const DType dtype = table.dtype() == DType::i8 ? DType::i32 : table.dtype();
  return table.graph->add(op, {broadcast(cast(table, dtype), shapes.table), broadcast(ids, shapes.ids)},
                          {dtype, shapes.gathered});
}

}  // namespace

bool Gather::fits(const Signature& signature) const {
  return signature.has_counts(2, 1) && is_gather(signature.inputs[0], signature.inputs[1], signature.outputs[0]);
}

OpRules Gather::rules(const Signature& signature) const {
  OpRules rules{.narrow_inputs = {0}, .narrow_outputs = {0}, .follows_inputs = !is_embedding, .integer_inputs = {1}};
  // Only floats are added up across devices and loops.
  if (signature.integer_inputs.has(0)) rules.whole = names_of(without(signature.inputs[0], signature.outputs[0]));
  return rules;
}

Gradients Gather::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  const Shape table = node.inputs[0].shape();
  const Value ids = node.inputs[1];
  // A Scatter adds each row's terms one after another. With so few rows, as for BERT's token types, a product is
  // faster.
  constexpr int64_t kFewRows = 4;
  if (is_embedding && table[0].size <= kFewRows && !has_dim(dy.shape(), table[0].name)) {
    const Expr is_read = equal(ids, iota(*dy.graph, table[0])) * (1 - equal(ids, frozen_row));
    return {contract(pointwise(*dy.graph, is_read, {DType::f32, concat(ids.shape(), {table[0]})}), dy, table)};
  }
  return {dy.graph->add(Scatter{frozen_row}, {dy, node.inputs[1]}, {DType::f32, node.inputs[0].shape()})};
}

bool Scatter::fits(const Signature& signature) const {
  return signature.has_counts(2, 1) && !signature.integer_inputs.has(0) &&
         is_gather(signature.outputs[0], signature.inputs[1], signature.inputs[0]);
}

OpRules Scatter::rules(const Signature& /*signature*/) const {
  return {.accumulating = {0}, .integer_inputs = {1}, .any_inputs = {0}};
}

Gradients Scatter::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  const Value ids = node.inputs[1];
  const Value read = frozen_row < 0 ? ids : Value(where(equal(ids, frozen_row), -1, ids));
  return {dy.graph->add(Gather{}, {dy, read}, {DType::f32, node.inputs[0].shape()})};
}

double Scatter::bytes(const OperandBytes& operands) const {
  return operands.accumulates ? 3 * operands.inputs[0] : operands.inputs[0] + operands.inputs[1] + operands.outputs[0];
}

Value gather(Value x, Symbol dim, Value ids, int64_t frozen_row) { return add_gather({frozen_row}, x, dim, ids); }

Value scatter(Value terms, const Shape& shape, Symbol dim, Value ids) {
  const Dim row = dim_named(shape, dim);
  const Dim apart = apart_from(row, ids.shape());
  Shape table = shape;
  table[find_dim(table, dim)] = apart;
  const GatherShapes shapes = arrange_gather(table, apart, ids.shape());
  const Inputs inputs{broadcast(terms, shapes.gathered), broadcast(ids, shapes.ids)};
  return broadcast(rename(terms.graph->add(Scatter{}, inputs, {DType::f32, shapes.table}), apart.name, dim), shape);
}

Value lookup(Value table, Value ids, int64_t frozen_row) {
  return add_gather({frozen_row, /*is_embedding=*/true}, table, without(table.shape(), ids.shape()).at(0).name, ids);
}

Value slice(Value x, Symbol dim, int64_t begin, int64_t size, int64_t step) {
  return gather(x, dim, iota(*x.graph, {dim, size}) * step + begin);
}

Value pad(Value x, Symbol dim, int64_t before, int64_t after) {
  return slice(x, dim, -before, before + dim_named(x.shape(), dim).size + after);
}

Value concatenate(const std::vector<Value>& parts, Symbol dim) {
  int64_t size = 0;
  for (const Value part : parts) size += dim_named(part.shape(), dim).size;
  std::vector<Value> padded;
  int64_t before = 0;
  for (const Value part : parts) {
    padded.push_back(slice(part, dim, -before, size));
    before += dim_named(part.shape(), dim).size;
  }
  return add(padded);
}

Value window(Value x, Symbol dim, const SlidingWindow& sliding) {
  const Expr start = iota(*x.graph, sliding.position) * sliding.stride - sliding.padding;
  return gather(x, dim, start + iota(*x.graph, sliding.tap) * sliding.dilation);
}

}  // namespace redco
