// Elementwise arithmetic on tensors, written as C++ expressions.
//
//   const Value y = x * sigmoid(1.702 * x) + bias;
//
// The operators only record what was asked. The whole expression becomes one Pointwise node when it is converted to a
// Value. Operands broadcast by name, and an integer that meets a float becomes one.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <vector>

#include "core/ir/ops/pointwise.h"
#include "core/ir/value.h"

namespace redco {

class Expr {
 public:
  struct Term;

  Expr(Value value);
  Expr(double number);
  template <std::integral Integer>
  Expr(Integer number) : Expr(of_integer(static_cast<int64_t>(number))) {}
  explicit Expr(std::shared_ptr<const Term> term) : term_(std::move(term)) {}

  // An f32 or an i32, with the dimensions of the operand that has the most, and then any others.
  operator Value() const;

  const Term& term() const { return *term_; }

 private:
  static Expr of_integer(int64_t number);

  std::shared_ptr<const Term> term_;
};

// Each element's global index along `dim`. It reads no memory.
Expr iota(Graph& graph, const Dim& dim);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);  // of two integers, it rounds down
Expr operator-(const Expr& a);
Expr minimum(const Expr& a, const Expr& b);
Expr maximum(const Expr& a, const Expr& b);
// These give the integer 1 or 0, so `*` is their "and".
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr where(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr sqrt(const Expr& a);
Expr floor(const Expr& a);
Expr round_to_bf16(const Expr& a);
Expr exp(const Expr& a);
Expr log(const Expr& a);
Expr log1p(const Expr& a);
Expr tanh(const Expr& a);
Expr sigmoid(const Expr& a);
Expr erf(const Expr& a);
Expr sin(const Expr& a);
Expr cos(const Expr& a);
Expr to_integer(const Expr& a);  // rounds towards zero
Expr to_real(const Expr& a);

// Any step but a load or a constant, on operands of the kinds that it takes.
Expr step_of(const ScalarStep& step, std::vector<Expr> operands);

// The expression in a chosen dtype and shape. One that is too long for a node takes several.
Value pointwise(Graph& graph, const Expr& expression, const TensorType& type);

struct CompiledExpr {
  Pointwise op;
  Inputs inputs;
};

// Nothing, if it is too long for one node.
std::optional<CompiledExpr> compile(const Expr& expression);

// The other way: what each step of a node works out, given its inputs and its output's shape.
std::vector<Expr> expressions_of(const Pointwise& op, const std::vector<Expr>& inputs, Graph& graph,
                                 const Shape& shape);

}  // namespace redco
