#include "core/ir/ops/fused/attention.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/random.h"
#include "core/ir/ops/softmax.h"

namespace redco {
namespace {

int64_t within_segment(const Attention& attention, int64_t tokens) {
  return attention.usual_segment > 0 ? std::min(tokens, attention.usual_segment) : tokens;
}

}  // namespace

bool Attention::fits(const Signature& signature) const {
  if (!signature.has_counts(input_count(), 2) || signature.inputs[0].size() != 5 || signature.inputs[1].size() != 4)
    return false;
  const Shape& q = signature.inputs[0];
  const Shape& k = signature.inputs[1];
  return k == Shape{q[0], k[1], q[2], q[4]} && signature.inputs[2] == k && signature.outputs[0] == q &&
         (!biased || (signature.inputs[bias_position()].size() == 4 && soft_cap == 0)) &&
         (!has_sinks || signature.inputs[sinks_position()] == Shape{q[2], q[3]}) &&
         (dropout == 0 || is_random_key(signature.inputs.back(), {q[0], q[1]}));
}

OpRules Attention::rules(const Signature& signature) const {
  const Shape& q = signature.inputs[0];
  const Dim key = signature.inputs[1][1];
  OpRules rules{.whole = {key.name, q[4].name},
                .heads = {q[2].name, q[3].name},
                .narrow_inputs = {0, 1, 2},
                .narrow_outputs = {0}};
  if (mask.causal)
    rules.ramp = {q[1].name, within_segment(*this, mask.window > 0 ? std::min(mask.window, key.size) : key.size)};
  if (biased) {
    const Shape& bias = signature.inputs[bias_position()];
    rules.whole.insert(rules.whole.end(), {q[1].name, bias[2].name, bias[3].name});
    rules.narrow_inputs.add(bias_position());
  }
  if (segmented) rules.integer_inputs = {3, 4};
  if (dropout > 0) {
    rules.whole.push_back(signature.inputs[input_count() - 1].back().name);
    rules.integer_inputs.add(input_count() - 1);
  }
  return rules;
}

Gradients Attention::gradient(const Backward& node) const {
  std::vector<Value> inputs = node.inputs;
  inputs.insert(inputs.end(), {node.outputs[0], node.outputs[1], node.output_gradients[0]});
  std::vector<TensorType> types{inputs[0].type(), inputs[1].type(), inputs[2].type()};
  const bool wants_bias = biased && node.wanted[bias_position()];
  if (wants_bias) types.push_back(inputs[bias_position()].type());
  Gradients gradients = inputs[0].graph->add_node(AttentionGrad{*this}, inputs, types);
  if (wants_bias) gradients.insert(gradients.begin() + 3, bias_position() - 3, Value{});
  if (has_sinks && node.wanted[sinks_position()]) {
    const Value sinks = node.inputs[sinks_position()];
    const Value log_sum_exp = node.outputs[1];
    const Shape rows = without(inputs[0].shape(), {inputs[0].shape().back()});
    const Value mean = sum_to(node.outputs[0] * node.output_gradients[0], rows);
    gradients.resize(sinks_position());
    gradients.push_back(sum_to(-(mean * exp(sinks - log_sum_exp)), sinks.shape()));
  }
  return gradients;
}

std::vector<Value> Attention::decompose(const Inputs& inputs) const {
  Graph& graph = *inputs[0].graph;
  const Shape q = inputs[0].shape();
  const Dim key = with_suffix({inputs[1].shape()[1]}, "_key")[0];
  const auto by_key = [&](Value x) { return rename(x, x.shape()[1].name, key.name); };
  const Shape rows{q[0], q[2], q[3], q[1]};
  const TensorType score_type{DType::f32, concat(rows, {key})};

  const Expr distance = iota(graph, q[1]) + mask.query_offset - iota(graph, key);
  Expr is_seen = mask.causal ? less_equal(0, distance) : 1;
  if (mask.window > 0) is_seen = is_seen * less(maximum(distance, -distance), mask.window);
  if (segmented) is_seen = is_seen * less(0, inputs[3]) * equal(inputs[3], by_key(inputs[4]));

  Expr scores = soft_capped(contract(inputs[0], by_key(inputs[1]), score_type.shape) * scale, soft_cap);
  if (biased) {
    const Value bias = inputs[bias_position()];
    scores = scores + rename(bias, bias.shape(), {q[2], q[3], q[1], key});
  }
  Softmax softmax = masked_softmax(pointwise(graph, scores, score_type), key.name, is_seen);
  if (has_sinks) softmax = with_sinks(softmax, key.name, inputs[sinks_position()]);
  Value probabilities = softmax.probabilities;
  if (dropout > 0) {
    Value is_dropped = pointwise(graph, bernoulli(dropout, inputs.back(), site, score_type.shape), score_type);
    if (segmented) {
      const Value segments = by_key(inputs[4]);
      const Value is_earlier =
          pointwise(graph, less(0, segments) * less(segments, inputs[3]), {DType::f32, {q[0], q[1], key}});
      const Expr column = iota(graph, key) - sum_to(is_earlier, {q[0], q[1]});
      const Dim drawn = with_suffix({key}, "_drawn")[0];
      is_dropped = broadcast(gather(rename(is_dropped, key.name, drawn.name), drawn.name,
                                    pointwise(graph, column, {DType::i32, {q[0], q[1], key}})),
                             score_type.shape);
    }
    probabilities = where(less(0, is_dropped), 0, probabilities / (1.0 - dropout));
  }
  return {contract(probabilities, by_key(inputs[2]), q), softmax.log_sum_exp};
}

double Attention::flops(const Signature& signature) const {
  const Shape& q = signature.inputs[0];
  // The middle query stands for them all, which is exact for a causal or a full mask.
  const int64_t middle = within_segment(*this, 2 * mask.query_offset + q[1].size) / 2 - mask.query_offset;
  const KeyRange seen = visible_keys(mask, middle, within_segment(*this, signature.inputs[1][1].size));
  return 4.0 * static_cast<double>(element_count(q)) * static_cast<double>(std::max<int64_t>(seen.end - seen.begin, 0));
}

std::string Attention::attributes() const {
  std::string text = mask.causal ? "causal" : "full";
  if (mask.window > 0) text += fmt::format(" window={}", mask.window);
  if (soft_cap > 0) text += fmt::format(" cap={}", soft_cap);
  if (dropout > 0) text += fmt::format(" dropout={}", dropout);
  return text;
}

bool AttentionGrad::fits(const Signature& signature) const {
  return std::ssize(signature.inputs) == attention.input_count() + 3 && signature.outputs.size() >= 3 &&
         std::equal(signature.outputs.begin(), signature.outputs.begin() + 3, signature.inputs.begin());
}

OpRules AttentionGrad::rules(const Signature& signature) const {
  OpRules rules = attention.rules(signature);
  rules.narrow_inputs.add(attention.input_count());
  rules.narrow_inputs.add(attention.input_count() + 2);
  rules.narrow_outputs = {0, 1, 2};
  return rules;
}

// Five products against the forward pass's two: the scores are computed again.
double AttentionGrad::flops(const Signature& signature) const { return 2.5 * attention.flops(signature); }

Expr soft_capped(const Expr& scores, float cap) { return cap > 0 ? tanh(scores / cap) * cap : scores; }

Softmax with_sinks(const Softmax& softmax, Symbol dim, Value sinks) {
  // A query that sees nothing has a log_sum_exp of minus infinity, through which no gradient may flow.
  const Value probabilities = softmax.probabilities;
  const Value is_blind =
      equal(sum_to(probabilities, without(probabilities.shape(), {dim_named(probabilities.shape(), dim)})), 0);
  const Value lead = where(is_blind, -1e30, softmax.log_sum_exp) - sinks;
  return {probabilities * sigmoid(lead), maximum(lead, 0) + log1p(exp(-maximum(lead, -lead))) + sinks};
}

Value attend(Attention attention, const AttentionInputs& inputs) {
  const Shape q = inputs.q.shape();
  ensure(q.size() == 5, "queries need five dimensions");
  attention.segmented = static_cast<bool>(inputs.query_segments);
  attention.biased = static_cast<bool>(inputs.bias);
  attention.has_sinks = static_cast<bool>(inputs.sinks);
  const Value key = attention.dropout > 0 ? inputs.dropout_key : Value{};
  // Under a name of their own, the keys can stay whole while the queries are split.
  const auto by_key = [&](Value x) { return x && x.shape()[1].name == q[1].name ? rename(x, q[1].name, kKeyDim) : x; };
  return inputs.q.graph->add_node(attention,
                                  {inputs.q, by_key(inputs.k), by_key(inputs.v), inputs.query_segments,
                                   by_key(inputs.key_segments), inputs.bias, inputs.sinks, key},
                                  {inputs.q.type(), {DType::f32, {q[0], q[2], q[3], q[1]}}})[0];
}

}  // namespace redco
