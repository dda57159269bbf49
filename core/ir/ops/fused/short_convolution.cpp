#include "core/ir/ops/fused/short_convolution.h"

#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/gather.h"

namespace redco {
namespace {

bool is_convolution(const Shape& x, const Shape& taps, const Shape& positions) {
  return positions.size() == 2 && !taps.empty() && x == concat(positions, without(taps, {taps[0]}));
}

}  // namespace

bool ShortConvolution::fits(const Signature& signature) const {
  return signature.has_counts(3, 1) && signature.outputs[0] == signature.inputs[0] &&
         is_convolution(signature.inputs[0], signature.inputs[1], signature.inputs[2]);
}

OpRules ShortConvolution::rules(const Signature& signature) const {
  const Shape& x = signature.inputs[0];
  return {.whole = {x[1].name, signature.inputs[1][0].name},
          .narrow_inputs = {0},
          .narrow_outputs = {0},
          .integer_inputs = {2}};
}

Gradients ShortConvolution::gradient(const Backward& node) const {
  const Value x = node.inputs[0];
  const Value dy = node.output_gradients[0];
  return {dy.graph->add(ShortConvolution{!transposed}, {dy, node.inputs[1], node.inputs[2]}, x.type()),
          dy.graph->add(ShortConvolutionGrad{}, {transposed ? dy : x, transposed ? x : dy, node.inputs[2]},
                        node.inputs[1].type())};
}

std::vector<Value> ShortConvolution::decompose(const Inputs& inputs) const {
  Graph& graph = *inputs[0].graph;
  const Dim seq = inputs[0].shape()[1];
  const Dim tap = inputs[1].shape()[0];
  const Expr lag = tap.size - 1 - iota(graph, tap);
  const Value source = pointwise(graph, iota(graph, seq) + (transposed ? lag : -lag), {DType::i32, {seq, tap}});
  const Value later_position = transposed ? gather(inputs[2], seq.name, source) : inputs[2];
  const Value terms = gather(inputs[0], seq.name, source) * inputs[1] * less_equal(lag, later_position);
  return {sum_to(terms, inputs[0].shape())};
}

bool ShortConvolutionGrad::fits(const Signature& signature) const {
  return signature.has_counts(3, 1) && signature.inputs[1] == signature.inputs[0] &&
         is_convolution(signature.inputs[0], signature.outputs[0], signature.inputs[2]);
}

OpRules ShortConvolutionGrad::rules(const Signature& signature) const {
  return {.whole = {signature.inputs[0][1].name, signature.outputs[0][0].name},
          .accumulating = {0},
          .narrow_inputs = {0, 1},
          .integer_inputs = {2}};
}

}  // namespace redco
