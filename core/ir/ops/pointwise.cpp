#include "core/ir/ops/pointwise.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>
#include <optional>

#include "core/base/error.h"
#include "core/ir/graph.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/expression.h"

namespace redco {
namespace {

using Code = ScalarStep::Code;

constexpr auto kStepNames = std::to_array<std::string_view>(
    {"",     "",      "+",    "-",   "*",   "/",     "min",  "max",     "<",   "<=",  "==",  "where", "-",
     "sqrt", "floor", "bf16", "exp", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "int",   "float"});

bool is_infix(Code code) { return operand_count(code) == 2 && code != Code::minimum && code != Code::maximum; }

bool is_linear_in(const std::vector<ScalarStep>& steps, int input) {
  enum class Dependence : uint8_t { none, linear, other };
  using enum Dependence;
  std::array<Dependence, Pointwise::kMostSteps> found{};
  for (size_t at = 0; at < steps.size(); ++at) {
    const ScalarStep& step = steps[at];
    std::array<Dependence, 3> of{};
    for (int position = 0; position < operand_count(step.code); ++position)
      of[position] = found[step.operands[position]];
    const bool stays_linear =
        step.code == Code::negate                               ? of[0] == linear
        : step.code == Code::add || step.code == Code::subtract ? of[0] == linear && of[1] == linear
        : step.code == Code::divide                             ? of[0] == linear && of[1] == none
                                    : step.code == Code::multiply && std::max(of[0], of[1]) == linear && of[0] != of[1];
    if (step.code == Code::load) {
      found[at] = step.operands[0] != input ? none : step.on_integers ? other : linear;
    } else if (std::ranges::max(of) != none) {
      found[at] = stays_linear ? linear : other;
    }
  }
  return found[steps.size() - 1] == linear;
}

// The gradient of one operand of a step whose result is `y`, and has the gradient `dy`.
Expr pull_back(const ScalarStep& step, int position, const Expr& dy, const std::vector<Expr>& results, const Expr& y) {
  const Expr& x = results[step.operands[position]];
  const Expr& other = results[step.operands[position == 0 ? 1 : 0]];
  // Equal operands share it, as in PyTorch.
  const auto if_chosen = [&](const Expr& is_chosen) {
    return where(is_chosen, dy, where(equal(x, other), dy * 0.5, 0.0));
  };
  switch (step.code) {
    case Code::add:
    case Code::round_to_bf16: return dy;
    case Code::subtract: return position == 0 ? dy : -dy;
    case Code::multiply: return dy * other;
    case Code::divide: return position == 0 ? dy / other : -(dy * y / x);
    case Code::minimum: return if_chosen(less(x, other));
    case Code::maximum: return if_chosen(less(other, x));
    case Code::where: return position == 1 ? where(other, dy, 0.0) : where(other, 0.0, dy);
    case Code::negate: return -dy;
    case Code::sqrt: return dy / (y + y);
    case Code::exp: return dy * y;
    case Code::log: return dy / x;
    case Code::log1p: return dy / (x + 1);
    case Code::tanh: return dy * (1 - y * y);
    case Code::sigmoid: return dy * (y * sigmoid(-x));
    case Code::sin: return dy * cos(x);
    case Code::cos: return -(dy * sin(x));
    case Code::erf: return dy * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)));
    default: fail_internal("{} has no gradient", kStepNames.at(static_cast<size_t>(step.code)));
  }
}

}  // namespace

int operand_count(Code code) {
  if (code <= Code::constant) return 0;
  return code < Code::where ? 2 : code == Code::where ? 3 : 1;
}

bool gives_integer(const ScalarStep& step) {
  if (step.code >= Code::less && step.code <= Code::equal) return true;
  return step.code == Code::to_integer || (step.on_integers && step.code != Code::to_float);
}

bool Pointwise::is_exact() const {
  return std::ranges::none_of(steps,
                              [](const ScalarStep& step) { return step.code >= Code::exp && step.code <= Code::cos; });
}

bool Pointwise::fits(const Signature& signature) const {
  if (signature.outputs.size() != 1 || steps.empty() || steps.size() > kMostSteps ||
      signature.inputs.size() + coordinates.size() > kMostSources) {
    return false;
  }
  const Shape& shape = signature.outputs[0];
  const auto loads_its_kind = [&](const ScalarStep& step) {
    const size_t source = step.operands[0];
    return step.code != Code::load ||
           (source < signature.inputs.size() + coordinates.size() &&
            step.on_integers == (source >= signature.inputs.size() || signature.integer_inputs.has(source)));
  };
  return std::ranges::all_of(signature.inputs, [&](const Shape& input) { return is_within(input, shape); }) &&
         std::ranges::all_of(coordinates, [&](Symbol name) { return has_dim(shape, name); }) &&
         std::ranges::all_of(steps, loads_its_kind) && gives_integer(steps.back()) == signature.integer_outputs.has(0);
}

OpRules Pointwise::rules(const Signature& signature) const {
  OpRules rules{.may_stay_wide = true, .any_inputs = Operands::all(), .any_outputs = {0}};
  // As under PyTorch's autocast, these give f32 whatever they are given.
  const bool stays_wide = std::ranges::any_of(
      steps, [](const ScalarStep& step) { return step.code >= Code::exp && step.code <= Code::log1p; });
  if (!signature.integer_outputs.has(0)) rules.accumulating = {0};
  for (int input = 0; input < std::ssize(signature.inputs); ++input) {
    // A smaller input should be reduced before it is repeated, and does not decide the precision.
    if (signature.inputs[input].size() != signature.outputs[0].size()) continue;
    rules.overwrites.push_back({0, input});
    if (is_linear_in(steps, input)) rules.linear.add(input);
    if (!stays_wide && !signature.integer_inputs.has(input)) rules.narrowed_by.add(input);
  }
  return rules;
}

// Each input's gradient works the steps out again, so the forward pass keeps only its inputs.
Gradients Pointwise::gradient(const Backward& node) const {
  const Value dy = node.output_gradients[0];
  const std::vector<Expr> results =
      expressions_of(*this, {node.inputs.begin(), node.inputs.end()}, *dy.graph, dy.shape());
  std::vector<std::optional<Expr>> adjoints(steps.size());
  adjoints.back() = dy;
  Gradients gradients(node.inputs.size());
  for (size_t at = steps.size(); at-- > 0;) {
    const ScalarStep& step = steps[at];
    const std::optional<Expr> adjoint = adjoints[at];
    if (!adjoint || gives_integer(step) || step.code == Code::floor) continue;
    if (step.code == Code::load && node.wanted[step.operands[0]]) {
      const Value term = pointwise(*dy.graph, *adjoint, dy.type());
      gradients[step.operands[0]] = sum_to(term, node.inputs[step.operands[0]].shape());
    }
    for (int position = 0; position < operand_count(step.code); ++position) {
      const bool is_square = step.code == Code::multiply && step.operands[0] == step.operands[1];
      if (gives_integer(steps[step.operands[position]]) || (is_square && position == 1)) continue;
      const Expr term = pull_back(step, position, is_square ? *adjoint * 2 : *adjoint, results, results[at]);
      std::optional<Expr>& sum = adjoints[step.operands[position]];
      sum = sum ? *sum + term : term;
    }
  }
  return gradients;
}

std::string Pointwise::attributes() const {
  size_t input_count = 0;
  for (const ScalarStep& step : steps) input_count += step.code == Code::load ? 1 : 0;
  input_count -= coordinates.size();

  std::vector<std::string> texts;
  for (const ScalarStep& step : steps) {
    const std::string_view name = kStepNames.at(static_cast<size_t>(step.code));
    const auto operand = [&](int position) { return texts[step.operands[position]]; };
    const auto bracketed = [&](int position) {
      return is_infix(steps[step.operands[position]].code) ? "(" + operand(position) + ")" : operand(position);
    };
    std::string text;
    if (step.code == Code::load) {
      const size_t source = step.operands[0];
      text = source < input_count ? std::string(1, static_cast<char>('a' + source))
                                  : coordinates[source - input_count].text();
    } else if (step.code == Code::constant) {
      text = step.on_integers ? std::to_string(static_cast<int32_t>(step.bits))
                              : fmt::format("{}", std::bit_cast<float>(step.bits));
    } else if (is_infix(step.code)) {
      text = fmt::format("{} {} {}", bracketed(0), name, bracketed(1));
    } else if (step.code == Code::negate) {
      text = "-" + bracketed(0);
    } else {
      text = std::string(name) + "(" + operand(0);
      for (int position = 1; position < operand_count(step.code); ++position) text += ", " + operand(position);
      text += ")";
    }
    // A step that many others read would otherwise be spelt out for each.
    constexpr size_t kLongestText = 200;
    texts.push_back(text.size() > kLongestText ? "..." : text);
  }
  return texts.back();
}

}  // namespace redco
