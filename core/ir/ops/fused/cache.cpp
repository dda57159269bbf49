#include "core/ir/ops/fused/cache.h"

#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/order.h"
#include "core/ir/ops/softmax.h"

namespace redco {

bool CacheWrite::fits(const Signature& signature) const {
  if (!signature.has_counts(3, 1) || signature.inputs[0].size() < 2 || signature.inputs[1].size() < 2) return false;
  Shape written = signature.inputs[0];
  written[1] = signature.inputs[1][1];
  return signature.inputs[1] == written && signature.inputs[2].empty() && signature.outputs[0] == signature.inputs[0];
}

OpRules CacheWrite::rules(const Signature& signature) const {
  return {.whole = {signature.inputs[0][1].name, signature.inputs[1][1].name},
          .mutated = {0},
          .returns_input = true,
          .narrow_inputs = {0, 1},
          .narrow_outputs = {0},
          .integer_inputs = {2}};
}

std::vector<Value> CacheWrite::decompose(const Inputs& inputs) const {
  const Value cache = inputs[0];
  const Dim tokens = inputs[1].shape()[1];
  const Value token = iota(*cache.graph, cache.shape()[1]) - inputs[2];
  const Value written =
      where(less_equal(0, token) * less(token, tokens.size), gather(inputs[1], tokens.name, token), cache);
  assign(cache, written);
  return {written};
}

bool CachedAttention::fits(const Signature& signature) const {
  if (!signature.has_counts((is_biased(signature.inputs.size()) ? 5 : 4) + (has_sinks ? 1 : 0), 1)) return false;
  const Shape& q = signature.inputs[0];
  const Shape& keys = signature.inputs[1];
  return q.size() == 5 && keys.size() == 4 && keys == Shape{q[0], keys[1], q[2], q[4]} && signature.inputs[2] == keys &&
         signature.inputs[3].size() == 3 && signature.outputs[0] == q;
}

OpRules CachedAttention::rules(const Signature& signature) const {
  const std::vector<Shape>& inputs = signature.inputs;
  OpRules rules{.whole = {inputs[0][1].name, inputs[0][4].name, inputs[1][1].name, inputs[3][2].name},
                .narrow_inputs = {0, 1, 2},
                .narrow_outputs = {0},
                .integer_inputs = {3}};
  if (is_biased(inputs.size())) {
    rules.whole.push_back(inputs[4][0].name);
    rules.narrow_inputs.add(4);
  }
  return rules;
}

std::vector<Value> CachedAttention::decompose(const Inputs& inputs) const {
  Graph& graph = *inputs[0].graph;
  const Shape q = inputs[0].shape();
  const Dim place = inputs[3].shape()[2];
  const Value is_listed = equal(cumulative_sum(less(inputs[3], 0), place.name), 0);
  const Value distance = cumulative_sum(is_listed, place.name, /*reverse=*/true) - 1;
  const Value is_seen = window > 0 ? Value(is_listed * less(distance, window)) : is_listed;
  const Value slots = where(is_seen, inputs[3], -1);
  const auto read = [&](Value cache) { return gather(cache, cache.shape()[1].name, slots); };

  const TensorType score_type{DType::f32, {q[0], q[1], q[2], q[3], place}};
  Expr scores = soft_capped(contract(inputs[0], read(inputs[1]), score_type.shape) * scale, soft_cap);
  if (is_biased(inputs.size())) scores = scores + gather(inputs[4], inputs[4].shape()[0].name, distance);
  Softmax softmax = masked_softmax(pointwise(graph, scores, score_type), place.name, is_seen);
  if (has_sinks) softmax = with_sinks(softmax, place.name, inputs.back());
  return {contract(softmax.probabilities, read(inputs[2]), q)};
}

double CachedAttention::flops(const Signature& signature) const {
  return 4.0 * static_cast<double>(element_count(signature.inputs[0]) * signature.inputs[3].back().size);
}

Value write_cache(Value cache, Value x, Value first_slot) {
  return x.graph->add(CacheWrite{}, {cache, x, first_slot}, cache.type());
}

Value attend_to_cache(CachedAttention op, Value q, Value keys, Value values, Value seen, Value bias, Value sinks) {
  op.has_sinks = static_cast<bool>(sinks);
  return q.graph->add(op, {q, keys, values, seen, bias, sinks}, q.type());
}

}  // namespace redco
