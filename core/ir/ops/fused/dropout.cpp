#include "core/ir/ops/fused/dropout.h"

#include "core/base/error.h"
#include "core/ir/graph.h"
#include "core/ir/ops/random.h"

namespace redco {

bool Dropout::fits(const Signature& signature) const {
  return (signature.has_counts(2, 1) || signature.has_counts(3, 1)) &&
         is_key_to_draw(signature.inputs[1], signature.inputs[0]) && signature.inputs[0] == signature.outputs[0];
}

OpRules Dropout::rules(const Signature& signature) const {
  return {.whole = {signature.inputs[1].back().name},
          .overwrites = {{0, 0}},
          .narrow_inputs = {0, 2},
          .narrow_outputs = {0},
          .integer_inputs = {1}};
}

Gradients Dropout::gradient(const Backward& node) const {
  return {drop(*this, node.output_gradients[0], node.inputs[1])};
}

std::vector<Value> Dropout::decompose(const Inputs& inputs) const {
  const Value x = inputs[0];
  return {where(bernoulli(probability, inputs[1], site, x.shape()), 0, x / (1.0 - probability))};
}

std::string Dropout::attributes() const { return fmt::format("{}", probability); }

Value drop(Dropout dropout, Value x, Value key) {
  ensure(dropout.probability > 0 && dropout.probability < 1, "dropout of {}", dropout.probability);
  return x.graph->add(dropout, {x, key}, x.type());
}

}  // namespace redco
