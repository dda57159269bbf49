#include "core/ir/ops/fused/convolution.h"

#include <fmt/format.h>

#include "core/ir/graph.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/expression.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"

namespace redco {
namespace {

using Makes = Convolution::Makes;

Shape convolved_shape(const Convolution& op, const Shape& first, const Shape& second) {
  const Shape& own = op.own_dims;
  if (op.makes == Makes::output) return {first[0], own[0], own[1], second[0], second[1]};
  if (op.makes == Makes::weight) return {second[3], second[4], own[0], own[1], first[4]};
  return {second[0], own[0], own[1], first[0], first[4]};
}

}  // namespace

bool Convolution::fits(const Signature& signature) const {
  if (!signature.has_counts(2, 1) || signature.inputs[0].size() != 5 || signature.inputs[1].size() != 5) return false;
  if (signature.outputs[0] != convolved_shape(*this, signature.inputs[0], signature.inputs[1])) return false;
  const std::vector<Shape> all = in_order(signature.inputs, signature.outputs[0]);
  return all[0][0] == all[2][0] && all[0][3] == all[1][0] && all[0][3] == all[2][3] && all[0][4] == all[1][4] &&
         all[1][1] == all[2][4];
}

OpRules Convolution::rules(const Signature& signature) const {
  const std::vector<Shape> all = in_order(signature.inputs, signature.outputs[0]);
  return {.whole = names_of({all[0][1], all[0][2], all[1][2], all[1][3], all[2][1], all[2][2]}),
          .linear = {0, 1},
          .narrow_inputs = {0, 1},
          .narrow_outputs = {0}};
}

Gradients Convolution::gradient(const Backward& node) const {
  const Inputs all = in_order(node.inputs, node.output_gradients[0]);
  Gradients gradients;
  for (const Makes other : {Makes::input, Makes::weight, Makes::output}) {
    if (other == makes) continue;
    Inputs taken = all;
    const Shape shape = taken[static_cast<int>(other)].shape();
    taken.erase(taken.begin() + static_cast<int>(other));
    const int first = other == Makes::weight ? 2 : 1;
    gradients.push_back(convolve({other, down, across, {shape[first], shape[first + 1]}}, taken[0], taken[1]));
  }
  return gradients;
}

std::vector<Value> Convolution::decompose(const Inputs& inputs) const {
  const Shape made = convolved_shape(*this, inputs[0].shape(), inputs[1].shape());
  const std::vector<Shape> all = in_order(std::vector{inputs[0].shape(), inputs[1].shape()}, made);
  const auto read_along = [&](int dim, const Taps& taps) -> Value {
    Graph& graph = *inputs[0].graph;
    return iota(graph, all[2][dim]) * taps.stride - taps.padding + iota(graph, all[1][dim + 1]) * taps.dilation;
  };
  const Value rows = read_along(1, down);
  const Value columns = read_along(2, across);
  if (makes != Makes::input)
    return {contract(gather(gather(inputs[0], all[0][1].name, rows), all[0][2].name, columns), inputs[1], made)};
  const Shape halfway = concat(concat({made[0]}, rows.shape()), {made[2], made[3], made[4]});
  const Value windows = contract(inputs[1], inputs[0], concat(without(halfway, {made[2]}), columns.shape()));
  return {scatter(scatter(windows, halfway, made[2].name, columns), made, made[1].name, rows)};
}

double Convolution::flops(const Signature& signature) const {
  const std::vector<Shape> all = in_order(signature.inputs, signature.outputs[0]);
  return 2.0 * static_cast<double>(element_count(all[2])) *
         static_cast<double>(all[1][2].size * all[1][3].size * all[1][4].size);
}

std::string Convolution::attributes() const {
  const char* result = makes == Makes::output ? "" : (makes == Makes::input ? " to input" : " to weight");
  return fmt::format("stride={}x{}{}", down.stride, across.stride, result);
}

Value convolve(const Convolution& op, Value first, Value second) {
  return first.graph->add(op, {first, second}, {first.dtype(), convolved_shape(op, first.shape(), second.shape())});
}

}  // namespace redco
