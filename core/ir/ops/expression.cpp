#include "core/ir/ops/expression.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/ir/graph.h"

namespace redco {

struct Expr::Term {
  ScalarStep step;  // without its operands' numbers
  std::vector<Expr> operands;
  Graph* graph = nullptr;  // null if it has only constants
  ValueId value = -1;      // a load reads this, or else the coordinate along `shape[0]`
  Shape shape;
};

namespace {

using Code = ScalarStep::Code;

Expr of_term(Expr::Term term) { return Expr(std::make_shared<const Expr::Term>(std::move(term))); }

bool is_whole_number(const Expr& a) { return gives_integer(a.term().step); }

Expr of_step(ScalarStep step, std::vector<Expr> operands) {
  Expr::Term term{step};
  for (const Expr& operand : operands) {
    const Expr::Term& each = operand.term();
    if (each.graph != nullptr) term.graph = each.graph;
    if (each.shape.size() > term.shape.size()) term.shape = each.shape;
  }
  for (const Expr& operand : operands) term.shape = concat(term.shape, without(operand.term().shape, term.shape));
  term.operands = std::move(operands);
  return of_term(std::move(term));
}

Expr of_real(Code code, const Expr& a) { return of_step({code}, {to_real(a)}); }

Expr of_pair(Code code, const Expr& a, const Expr& b) {
  if (is_whole_number(a) && is_whole_number(b)) return of_step({code, /*on_integers=*/true}, {a, b});
  return of_step({code}, {to_real(a), to_real(b)});
}

// Lists the steps of an expression, each once.
class StepWriter {
 public:
  std::optional<CompiledExpr> run(const Expr& expression) && {
    if (!write(expression.term())) return std::nullopt;
    // Coordinates are numbered after the inputs, whose count is known only now.
    for (const int at : coordinate_loads_) result_.op.steps[at].operands[0] += result_.inputs.size();
    return std::move(result_);
  }

 private:
  // Returns whether it fits.
  bool write(const Expr::Term& term) {
    if (numbers_.contains(&term)) return true;
    ScalarStep step = term.step;
    for (size_t position = 0; position < term.operands.size(); ++position) {
      if (!write(term.operands[position].term())) return false;
      step.operands[position] = numbers_.at(&term.operands[position].term());
    }
    const bool is_coordinate = step.code == Code::load && term.value < 0;
    if (step.code == Code::load) {
      step.operands[0] = is_coordinate ? source_of(term.shape[0].name) : source_of(Value{term.graph, term.value});
    }

    std::vector<ScalarStep>& steps = result_.op.steps;
    size_t at = 0;
    while (at < steps.size() &&
           !(is_same(steps[at], step) && coordinate_loads_.contains(static_cast<int>(at)) == is_coordinate))
      ++at;
    if (at == steps.size()) steps.push_back(step);
    if (is_coordinate) coordinate_loads_.insert(static_cast<int>(at));
    numbers_[&term] = static_cast<uint8_t>(at);
    return steps.size() <= Pointwise::kMostSteps &&
           result_.inputs.size() + result_.op.coordinates.size() <= Pointwise::kMostSources;
  }

  static bool is_same(const ScalarStep& a, const ScalarStep& b) {
    return a.code == b.code && a.on_integers == b.on_integers && a.bits == b.bits &&
           std::ranges::equal(a.operands, b.operands);
  }

  uint8_t source_of(Value value) {
    const auto position = std::ranges::find(result_.inputs, value.id, &Value::id) - result_.inputs.begin();
    if (position == std::ssize(result_.inputs)) result_.inputs.push_back(value);
    return position;
  }

  uint8_t source_of(Symbol dim) {
    std::vector<Symbol>& dims = result_.op.coordinates;
    const auto position = std::ranges::find(dims, dim) - dims.begin();
    if (position == std::ssize(dims)) dims.push_back(dim);
    return position;
  }

  CompiledExpr result_;
  std::map<const Expr::Term*, uint8_t> numbers_;
  std::set<int> coordinate_loads_;
};

TensorType natural_type(const Expr& expression) {
  return {is_whole_number(expression) ? DType::i32 : DType::f32, expression.term().shape};
}

// Makes a node of its own of each part that would leave no room for the step above it.
Expr shortened(Graph& graph, const Expr& expression, std::map<const Expr::Term*, Expr>& done) {
  const Expr::Term& term = expression.term();
  if (const auto known = done.find(&term); known != done.end()) return known->second;
  if (term.operands.empty()) return expression;
  std::vector<Expr> operands;
  for (const Expr& operand : term.operands) operands.push_back(shortened(graph, operand, done));
  for (size_t position = 0; !compile(of_step(term.step, operands)); ++position) {
    Expr& operand = operands.at(position);
    if (operand.term().operands.empty()) continue;
    operand = pointwise(graph, operand, natural_type(operand));
    done.insert_or_assign(&term.operands[position].term(), operand);
  }
  return done.emplace(&term, of_step(term.step, operands)).first->second;
}

}  // namespace

Expr::Expr(Value value)
    : Expr(of_term({.step = {Code::load, is_integer(value.dtype())},
                    .graph = value.graph,
                    .value = value.id,
                    .shape = value.shape()})) {}

Expr::Expr(double number) : Expr(of_term({{.bits = std::bit_cast<uint32_t>(static_cast<float>(number))}})) {}

Expr Expr::of_integer(int64_t number) {
  ensure(number == static_cast<int32_t>(number), "{} is too large for an int32", number);
  return of_term({{.on_integers = true, .bits = static_cast<uint32_t>(number)}});
}

Expr::operator Value() const {
  ensure(term_->graph != nullptr, "an expression of constants belongs to no graph");
  return pointwise(*term_->graph, *this, natural_type(*this));
}

Expr iota(Graph& graph, const Dim& dim) {
  return of_term({.step = {Code::load, /*on_integers=*/true}, .graph = &graph, .shape = {dim}});
}

Expr operator+(const Expr& a, const Expr& b) { return of_pair(Code::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return of_pair(Code::subtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return of_pair(Code::multiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return of_pair(Code::divide, a, b); }
Expr operator-(const Expr& a) { return is_whole_number(a) ? 0 - a : of_real(Code::negate, a); }
Expr minimum(const Expr& a, const Expr& b) { return of_pair(Code::minimum, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return of_pair(Code::maximum, a, b); }
Expr less(const Expr& a, const Expr& b) { return of_pair(Code::less, a, b); }
Expr less_equal(const Expr& a, const Expr& b) { return of_pair(Code::less_equal, a, b); }
Expr equal(const Expr& a, const Expr& b) { return of_pair(Code::equal, a, b); }

Expr where(const Expr& condition, const Expr& then, const Expr& otherwise) {
  ensure(is_whole_number(condition), "a condition must be an integer");
  const bool on_integers = is_whole_number(then) && is_whole_number(otherwise);
  if (on_integers) return of_step({Code::where, on_integers}, {condition, then, otherwise});
  return of_step({Code::where}, {condition, to_real(then), to_real(otherwise)});
}

Expr sqrt(const Expr& a) { return of_real(Code::sqrt, a); }
Expr floor(const Expr& a) { return of_real(Code::floor, a); }
Expr round_to_bf16(const Expr& a) { return of_real(Code::round_to_bf16, a); }
Expr exp(const Expr& a) { return of_real(Code::exp, a); }
Expr log(const Expr& a) { return of_real(Code::log, a); }
Expr log1p(const Expr& a) { return of_real(Code::log1p, a); }
Expr tanh(const Expr& a) { return of_real(Code::tanh, a); }
Expr sigmoid(const Expr& a) { return of_real(Code::sigmoid, a); }
Expr erf(const Expr& a) { return of_real(Code::erf, a); }
Expr sin(const Expr& a) { return of_real(Code::sin, a); }
Expr cos(const Expr& a) { return of_real(Code::cos, a); }
Expr step_of(const ScalarStep& step, std::vector<Expr> operands) { return of_step(step, std::move(operands)); }
Expr to_integer(const Expr& a) { return is_whole_number(a) ? a : of_real(Code::to_integer, a); }

Expr to_real(const Expr& a) {
  if (!is_whole_number(a)) return a;
  const ScalarStep& step = a.term().step;
  if (step.code == Code::constant) return static_cast<double>(static_cast<int32_t>(step.bits));
  return of_step({Code::to_float, /*on_integers=*/true}, {a});
}

Value pointwise(Graph& graph, const Expr& expression, const TensorType& type) {
  const Expr converted = is_integer(type.dtype) ? to_integer(expression) : to_real(expression);
  if (const ValueId id = converted.term().value;
      id >= 0 && graph.type(id).dtype == type.dtype && graph.shape(id) == type.shape) {
    return graph.value(id);
  }
  std::optional<CompiledExpr> compiled = compile(converted);
  if (std::map<const Expr::Term*, Expr> done; !compiled) compiled = compile(shortened(graph, converted, done));
  return graph.add(compiled.value().op, compiled->inputs, type);
}

std::optional<CompiledExpr> compile(const Expr& expression) { return StepWriter().run(expression); }

std::vector<Expr> expressions_of(const Pointwise& op, const std::vector<Expr>& inputs, Graph& graph,
                                 const Shape& shape) {
  std::vector<Expr> results;
  for (const ScalarStep& step : op.steps) {
    const size_t source = step.operands[0];
    if (step.code == Code::load) {
      results.push_back(source < inputs.size() ? inputs[source]
                                               : iota(graph, dim_named(shape, op.coordinates[source - inputs.size()])));
      continue;
    }
    std::vector<Expr> operands;
    for (int position = 0; position < operand_count(step.code); ++position)
      operands.push_back(results[step.operands[position]]);
    results.push_back(
        of_step({.code = step.code, .on_integers = step.on_integers, .bits = step.bits}, std::move(operands)));
  }
  return results;
}

}  // namespace redco
