#include "core/ir/ops/fused/update.h"

#include <fmt/format.h>

#include <cmath>

#include "core/base/units.h"
#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/movement.h"

namespace redco {

namespace {

constexpr const char* kMomentBlockDim = "moment_block";

}  // namespace

bool SumSquares::fits(const Signature& signature) const {
  return signature.has_counts(1, 1) && signature.outputs[0].empty();
}

OpRules SumSquares::rules(const Signature& /*signature*/) const { return {.accumulating = {0}, .common_inputs = 0}; }

std::vector<Value> SumSquares::decompose(const Inputs& inputs) const { return {sum_to(inputs[0] * inputs[0], {})}; }

bool Update::fits(const Signature& signature) const {
  std::vector<Shape> expected(kScalarCount);
  if (!signature.inputs.empty()) expected.resize(kScalarCount + inputs_per_tensor(), signature.inputs.back());
  return signature.inputs == expected && signature.outputs.empty();
}

OpRules Update::rules(const Signature& /*signature*/) const {
  return {.mutated = {kScalarCount + 1, kScalarCount + 2, kScalarCount + 3},
          .integer_inputs = {1},
          .common_inputs = kScalarCount};
}

std::vector<Value> Update::decompose(const Inputs& inputs) const {
  const Value rate = inputs[0];
  const Value factor = inputs[2];
  const Value parameter = inputs[kScalarCount + 1];
  const auto unless_skipped = [&](Value state, const Expr& next) -> Value {
    return where(equal(factor, factor), next, state);
  };
  Expr direction = inputs[kScalarCount] * factor;
  if (rule == Rule::adamw) {
    const auto advance = [&](Value moment, double beta, const Expr& term) {
      const Value next = unless_skipped(moment, beta * moment + (1 - beta) * term);
      assign(moment, next);
      return next / Value(1 - exp(inputs[1] * std::log(beta)));
    };
    const Expr first = advance(inputs[kScalarCount + 2], beta1, direction);
    direction = first / (sqrt(advance(inputs[kScalarCount + 3], beta2, direction * direction)) + epsilon);
  }
  assign(parameter, unless_skipped(parameter, parameter - rate * (direction + weight_decay * parameter)));
  return {};
}

std::string Update::attributes() const {
  return fmt::format("{} decay={}", rule == Rule::adamw ? "adamw" : "sgd", weight_decay);
}

Shape CompactUpdate::scales_shape(Shape parameter) const {
  Dim& blocks = parameter[find_dim(parameter, dim)];
  blocks = {kMomentBlockDim, ceil_div(blocks.size, kBlock)};
  return parameter;
}

bool CompactUpdate::fits(const Signature& signature) const {
  if (signature.inputs.size() <= Update::kScalarCount || !has_dim(signature.inputs[Update::kScalarCount], dim))
    return false;
  const Shape& shape = signature.inputs[Update::kScalarCount];
  std::vector<Shape> expected(Update::kScalarCount);
  expected.resize(expected.size() + update.inputs_per_tensor(), shape);
  if (has_byte_moments) expected.resize(expected.size() + 2, scales_shape(shape));
  return signature.inputs == expected && signature.outputs.empty();
}

OpRules CompactUpdate::rules(const Signature& /*signature*/) const {
  constexpr int kParameter = Update::kScalarCount + 1;
  return {.whole = has_byte_moments ? std::vector<Symbol>{dim, kMomentBlockDim} : std::vector<Symbol>{},
          .mutated = {kParameter, kParameter + 1, kParameter + 2, kParameter + 3, kParameter + 4},
          .integer_inputs = {1},
          .any_inputs = {kParameter, kParameter + 1, kParameter + 2}};
}

Value sum_squares(Value x) { return x.graph->add(SumSquares{}, {x}, {DType::f32, {}}); }

}  // namespace redco
