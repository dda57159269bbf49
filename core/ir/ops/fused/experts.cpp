#include "core/ir/ops/fused/experts.h"

#include "core/ir/graph.h"

namespace redco {

bool Experts::fits(const Signature& signature) const {
  const std::vector<Shape>& inputs = signature.inputs;
  if (!signature.has_counts(input_count(), 1) || inputs[0].empty() || inputs[kInPosition].size() != 4) return false;
  const Dim hidden = inputs[0].back();
  const Dim expert = inputs[kInPosition][0];
  const Shape wide = without(inputs[kInPosition], {expert, hidden});
  if (wide.size() != 2 || wide[inputs_first ? 1 : 0].size != 2) return false;
  const Shape ffn{wide[inputs_first ? 0 : 1]};
  const auto is_matrix = [&](int position, const Shape& outs, const Shape& ins, bool is_turned) {
    return inputs[position] == concat({expert}, is_turned ? concat(ins, outs) : concat(outs, ins));
  };
  const auto is_pair = [&](int position, const Shape& outs, const Shape& ins) {
    const Shape rank{inputs[position + 1].back()};
    return is_matrix(position, rank, ins, false) && is_matrix(position + 1, outs, rank, false);
  };
  return signature.outputs[0] == inputs[0] && inputs[1] == inputs[2] && inputs[1].size() == inputs[0].size() &&
         starts_with(inputs[1], without(inputs[0], {hidden})) && is_matrix(kInPosition, wide, {hidden}, inputs_first) &&
         is_matrix(kOutPosition, {hidden}, ffn, inputs_first) &&
         (!biased || is_matrix(kBiasPosition, wide, {}, false)) &&
         (!adapts_in || is_pair(a_in_position(), wide, {hidden})) &&
         (!adapts_out || is_pair(a_out_position(), {hidden}, ffn));
}

OpRules Experts::rules(const Signature& signature) const {
  const std::vector<Shape>& inputs = signature.inputs;
  OpRules rules{.whole = {inputs[0].back().name, inputs[1].back().name, inputs[kInPosition][inputs_first ? 3 : 1].name},
                .narrow_inputs = {0},
                .narrow_outputs = {0},
                .integer_inputs = {1}};
  if (adapts_in || adapts_out) rules.whole.push_back(inputs[input_count() - 1].back().name);
  for (int position = kInPosition; position < std::ssize(inputs); ++position) rules.narrow_inputs.add(position);
  return rules;
}

Gradients Experts::gradient(const Backward& node) const {
  ExpertsGrad backward{*this};
  std::vector<int> positions{0, 2};
  for (int position = kInPosition; position < input_count(); ++position) {
    if (node.wanted[position]) backward.wanted.add(positions.emplace_back(position));
  }
  std::vector<TensorType> types;
  for (const int position : positions) types.push_back(node.inputs[position].type());
  Inputs inputs = node.inputs;
  inputs.push_back(node.output_gradients[0]);
  const std::vector<Value> outputs = inputs[0].graph->add_node(backward, inputs, types);
  Gradients gradients(input_count());
  for (size_t index = 0; index < outputs.size(); ++index) gradients[positions[index]] = outputs[index];
  return gradients;
}

double Experts::flops_with(const Signature& signature, int position) const {
  return 2 * static_cast<double>(element_count(signature.inputs[1])) *
         static_cast<double>(element_count(signature.inputs[position])) / static_cast<double>(count);
}

double Experts::flops(const Signature& signature) const {
  double total = 0;
  for (int position = kInPosition; position < input_count(); ++position) total += flops_with(signature, position);
  return total;
}

bool ExpertsGrad::fits(const Signature& signature) const {
  if (std::ssize(signature.inputs) != experts.input_count() + 1) return false;
  std::vector<Shape> outputs{signature.inputs.back(), signature.inputs[2]};
  for (int position = 0; position < experts.input_count(); ++position) {
    if (wanted.has(position)) outputs.push_back(signature.inputs[position]);
  }
  return signature.outputs == outputs;
}

OpRules ExpertsGrad::rules(const Signature& signature) const {
  OpRules rules = experts.rules(signature);
  for (int output = 2; output < std::ssize(signature.outputs); ++output) rules.accumulating.add(output);
  return rules;
}

double ExpertsGrad::flops(const Signature& signature) const {
  double total = experts.flops(signature);
  for (int position = 0; position < experts.input_count(); ++position)
    total += wanted.has(position) ? experts.flops_with(signature, position) : 0;
  return total;
}

}  // namespace redco
