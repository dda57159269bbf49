#include "core/ir/ops/random.h"

#include "core/base/random.h"
#include "core/ir/graph.h"

namespace redco {
namespace {

Value draw(Value key, uint64_t site, const Shape& shape) {
  return key.graph->add(Random{site}, {key}, {DType::i32, shape});
}

}  // namespace

bool Random::fits(const Signature& signature) const {
  return signature.has_counts(1, 1) && is_key_to_draw(signature.inputs[0], signature.outputs[0]);
}

OpRules Random::rules(const Signature& signature) const {
  return {.whole = {signature.inputs[0].back().name}, .integer_inputs = {0}, .integer_outputs = {0}};
}

bool is_random_key(const Shape& key, const Shape& rows) {
  return !key.empty() && key.back().size == std::ssize(key) + 1 && without(key, rows) == Shape{key.back()};
}

bool is_key_to_draw(const Shape& key, const Shape& drawn) {
  return !drawn.empty() && is_random_key(key, without(drawn, {drawn.back()}));
}

Expr uniform(Value key, uint64_t site, const Shape& shape) { return draw(key, site, shape) / 256 * 0x1p-24 + 0.5; }

// A rare token wins only by a draw near 0, which is where a float keeps all 31 bits.
Expr gumbel(Value key, uint64_t site, const Shape& shape) {
  const Expr centred = (to_real(draw(key, site, shape)) + 0.5) * 0x1p-31;
  return -log(-log1p(-minimum(maximum(centred, -centred), 1 - 0x1p-24)));
}

Expr bernoulli(float probability, Value key, uint64_t site, const Shape& shape) {
  return less(draw(key, site, shape), int64_t{drop_threshold(probability)} + INT32_MIN);
}

}  // namespace redco
