#include "core/ir/ops/fused/delta_rule.h"

#include <algorithm>

#include "core/ir/graph.h"

namespace redco {

bool DeltaRule::fits(const Signature& signature) const {
  if (!(signature.has_counts(5, 1) || signature.has_counts(5, 2))) return false;
  const Shape& v = signature.inputs[0];
  const Shape& q = signature.inputs[1];
  if (v.size() != 5 || q.size() != 4 || std::max(v[4].size, q[3].size) > kWidestHead) return false;
  return q == Shape{v[0], v[1], v[2], q[3]} && signature.inputs[2] == q && signature.inputs[3] == without(v, {v[4]}) &&
         signature.inputs[4] == signature.inputs[3] && signature.outputs[0] == v &&
         (signature.outputs.size() == 1 || signature.outputs[1] == concat(without(v, {v[1]}), {q[3]}));
}

OpRules DeltaRule::rules(const Signature& signature) const {
  const Shape& v = signature.inputs[0];
  return {
      .whole = {v[1].name, v[4].name, signature.inputs[1][3].name}, .narrow_inputs = {0, 1, 2}, .narrow_outputs = {0}};
}

Gradients DeltaRule::gradient(const Backward& node) const {
  std::vector<TensorType> types;
  for (const Value input : node.inputs) types.push_back(input.type());
  Inputs inputs = node.inputs;
  inputs.push_back(node.output_gradients[0]);
  return inputs[0].graph->add_node(DeltaRuleGrad{}, inputs, types);
}

// Each element of the state is scaled once, and takes part in three products.
double DeltaRule::flops(const Signature& signature) const {
  return 7 * static_cast<double>(element_count(signature.inputs[0]) * signature.inputs[1].back().size);
}

bool DeltaRuleGrad::fits(const Signature& signature) const {
  return signature.has_counts(6, 5) && signature.inputs[5] == signature.inputs[0] &&
         std::equal(signature.outputs.begin(), signature.outputs.end(), signature.inputs.begin());
}

OpRules DeltaRuleGrad::rules(const Signature& signature) const {
  OpRules rules = DeltaRule().rules(signature);
  rules.narrow_inputs.add(5);
  rules.narrow_outputs = {0, 1, 2};
  return rules;
}

}  // namespace redco
