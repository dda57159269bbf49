// ATen's elementwise ops.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "core/import/aten.h"
#include "core/import/patterns.h"

namespace redco::pt2 {
namespace {

template <Code kCode>
Tensor of_self(Args args) {
  return map(kCode, {args.self()});
}

// Python's own operators call it b.
Tensor other_in(Args args) { return args.tensor(args.has("b") ? "b" : "other"); }

Tensor scaled_other(Args args) { return other_in(args) * args.tensor("alpha", 1); }

Tensor converted(Args args) {
  return args.result().is_boolean() && !args.info("self").is_boolean() ? not_equal(args.self(), 0) : args.self();
}

Tensor truth_of(Tensor x) { return not_equal(x, 0); }

Tensor bit_in(Args args, const char* name) {
  require(args.result().is_boolean(), "redco has it only for booleans");
  return args.tensor(name);
}

Tensor whole_part(Tensor x) {
  return x.is_integer() ? x : where(less(x, 0), -map(Code::floor, {-x}), map(Code::floor, {x}));
}

Tensor sign_of(Tensor x) { return less(0, x) - less(x, 0); }

Tensor quotient_towards_zero(Tensor a, Tensor b) {
  return a.is_integer() && b.is_integer() ? floor_divide(abs(a), abs(b)) * sign_of(a) * sign_of(b) : whole_part(a / b);
}

Tensor quotient(Args args) {
  const std::string rounding = args.text("rounding_mode");
  if (rounding.empty()) return args.self() / other_in(args);
  return (rounding == "floor" ? floor_divide : quotient_towards_zero)(args.self(), other_in(args));
}

Tensor nearest_even(Args args) {
  if (args.self().is_integer()) return args.self();
  const double unit = std::pow(10.0, args.real("decimals"));
  const Tensor x = args.self() * unit;
  const Tensor below = map(Code::floor, {x});
  const Tensor is_odd = not_equal(floor_divide(below, 2) * 2, below);
  return (below + where(equal(x - below, 0.5), is_odd, less(0.5, x - below))) / unit;
}

// At a bound, the gradient still passes.
Tensor clamped(Tensor x, Tensor least, Tensor most) {
  const Tensor raised = where(less(x, least), least, x);
  return where(less(most, raised), most, raised);
}

Tensor clamped_by(Args args) {
  const Tensor x = args.self();
  return clamped(x, args.tensor("min", x.is_integer() ? Tensor(-INT32_MAX) : -HUGE_VAL),
                 args.tensor("max", x.is_integer() ? Tensor(INT32_MAX) : HUGE_VAL));
}

Tensor hard_tanh(Tensor x, double least, double most) {
  return where(less_equal(x, least), least, where(less_equal(most, x), most, x));
}

Tensor exp_minus_one(Tensor x) { return map(Code::tanh, {x / 2}) * (exp(x) + 1); }

Tensor exponential_unit(Tensor x, double alpha, double scale = 1, double input_scale = 1) {
  return where(less(0, x), x, exp_minus_one(where(less(0, x), 0, x) * input_scale) * alpha) * scale;
}

Tensor leaky(Tensor x, Tensor slope) { return where(less(0, x), x, x * slope); }

Tensor gated_by_half(Args args) {
  const int axis = args.axis("dim", -1);
  const int64_t half = args.self().size(axis) / 2;
  return slice(args.self(), axis, 0, half) * sigmoid(slice(args.self(), axis, half, half));
}

Tensor made_finite(Args args) {
  const Tensor x = args.self();
  const Tensor bounded = where(equal(x, HUGE_VAL), args.real("posinf", FLT_MAX),
                               where(equal(x, -HUGE_VAL), args.real("neginf", -FLT_MAX), x));
  return where(equal(x, x), bounded, args.real("nan"));
}

Tensor logit_of(Args args) {
  const Tensor x = args.has("eps") ? clamped(args.self(), args.real("eps"), 1 - args.real("eps")) : args.self();
  return log(x / (1 - x));
}

}  // namespace

AtenOps elementwise_ops() {
  return {

      {"clone lift_fresh_copy lift_fresh positive torch.sym_float", [](Args a) { return a.self(); }},
      {"to _to_copy type_as", converted},
      {"detach item _local_scalar_dense", [](Args a) { return detach(a.self()); }},

      {"add _operator.add",
       [](Args a) {
         return a.result().is_boolean() ? maximum(a.self(), other_in(a)) : fused_sum(a.self(), scaled_other(a));
       }},
      {"sub subtract _operator.sub", [](Args a) { return a.self() - scaled_other(a); }},
      {"rsub", [](Args a) { return other_in(a) - a.self() * a.tensor("alpha", 1); }},
      {"mul multiply _operator.mul", [](Args a) { return fused_product(a.self(), other_in(a)); }},
      {"div divide true_divide _operator.truediv", quotient},
      {"floor_divide _operator.floordiv", [](Args a) { return floor_divide(a.self(), other_in(a)); }},
      {"remainder _operator.mod", [](Args a) { return a.self() - floor_divide(a.self(), other_in(a)) * other_in(a); }},
      {"fmod", [](Args a) { return a.self() - quotient_towards_zero(a.self(), other_in(a)) * other_in(a); }},
      {"neg negative _operator.neg", [](Args a) { return -a.self(); }},
      {"abs absolute", [](Args a) { return abs(a.self()); }},
      {"sign sgn", [](Args a) { return sign_of(a.self()); }},
      {"reciprocal", [](Args a) { return 1 / a.self(); }},
      {"square", [](Args a) { return a.self() * a.self(); }},
      {"pow _operator.pow", [](Args a) { return power(a.self(), a.tensor(a.has("b") ? "b" : "exponent")); }},
      {"sqrt torch._sym_sqrt", of_self<Code::sqrt>},
      {"rsqrt", [](Args a) { return 1 / sqrt(a.self()); }},
      {"lerp", [](Args a) { return a.self() + a.tensor("weight") * (a.tensor("end") - a.self()); }},
      {"addcmul", [](Args a) { return a.self() + a.tensor("value", 1) * a.tensor("tensor1") * a.tensor("tensor2"); }},
      {"addcdiv", [](Args a) { return a.self() + a.tensor("value", 1) * a.tensor("tensor1") / a.tensor("tensor2"); }},

      {"exp", of_self<Code::exp>},
      {"exp2", [](Args a) { return exp(a.self() * std::numbers::ln2); }},
      {"expm1 special_expm1", [](Args a) { return exp_minus_one(a.self()); }},
      {"log", of_self<Code::log>},
      {"log2", [](Args a) { return log(a.self()) / std::numbers::ln2; }},
      {"log10", [](Args a) { return log(a.self()) / std::numbers::ln10; }},
      {"log1p", of_self<Code::log1p>},
      {"logit", logit_of},
      {"logaddexp", [](Args a) { return maximum(a.self(), other_in(a)) + softplus(-abs(a.self() - other_in(a))); }},
      {"xlogy", [](Args a) { return x_log_y(a.self(), other_in(a)); }},
      {"sin", of_self<Code::sin>},
      {"cos", of_self<Code::cos>},
      {"tan", [](Args a) { return of_self<Code::sin>(a) / of_self<Code::cos>(a); }},
      {"sinh", [](Args a) { return (exp_minus_one(a.self()) - exp_minus_one(-a.self())) / 2; }},
      {"cosh", [](Args a) { return (exp(a.self()) + exp(-a.self())) / 2; }},
      {"atanh", [](Args a) { return (map(Code::log1p, {a.self()}) - map(Code::log1p, {-a.self()})) / 2; }},
      {"erf special_erf", of_self<Code::erf>},
      {"erfc", [](Args a) { return 1 - of_self<Code::erf>(a); }},

      {"floor", [](Args a) { return a.self().is_integer() ? a.self() : of_self<Code::floor>(a); }},
      {"ceil", [](Args a) { return a.self().is_integer() ? a.self() : -map(Code::floor, {-a.self()}); }},
      {"trunc fix", [](Args a) { return whole_part(a.self()); }},
      {"frac", [](Args a) { return a.self() - whole_part(a.self()); }},
      {"round", nearest_even},
      {"maximum", [](Args a) { return maximum(a.self(), other_in(a)); }},
      {"minimum", [](Args a) { return minimum(a.self(), other_in(a)); }},
      {"clamp clip clamp_min clamp_max", clamped_by},
      {"nan_to_num", made_finite},
      {"where", [](Args a) { return where(a.tensor("condition"), a.self(), other_in(a)); }},
      {"masked_fill",
       [](Args a) { return where(a.tensor("mask"), to_kind_of(a.self(), a.tensor("value")), a.self()); }},

      {"eq", [](Args a) { return equal(a.self(), other_in(a)); }},
      {"ne not_equal", [](Args a) { return not_equal(a.self(), other_in(a)); }},
      {"lt less", [](Args a) { return less(a.self(), other_in(a)); }},
      {"le less_equal", [](Args a) { return less_equal(a.self(), other_in(a)); }},
      {"gt greater", [](Args a) { return less(other_in(a), a.self()); }},
      {"ge greater_equal", [](Args a) { return less_equal(other_in(a), a.self()); }},
      {"isnan", [](Args a) { return not_equal(a.self(), a.self()); }},
      {"isinf", [](Args a) { return equal(abs(a.self()), HUGE_VAL); }},
      {"isfinite", [](Args a) { return less(abs(a.self()), HUGE_VAL); }},
      {"logical_not", [](Args a) { return equal(a.self(), 0); }},
      {"logical_and", [](Args a) { return truth_of(a.self()) * truth_of(other_in(a)); }},
      {"logical_or", [](Args a) { return maximum(truth_of(a.self()), truth_of(other_in(a))); }},
      {"logical_xor", [](Args a) { return not_equal(truth_of(a.self()), truth_of(other_in(a))); }},
      {"bitwise_not", [](Args a) { return a.result().is_boolean() ? equal(a.self(), 0) : -1 - a.self(); }},
      {"bitwise_and __and__", [](Args a) { return bit_in(a, "self") * bit_in(a, "other"); }},
      {"bitwise_or __or__", [](Args a) { return maximum(bit_in(a, "self"), bit_in(a, "other")); }},
      {"bitwise_xor __xor__", [](Args a) { return not_equal(bit_in(a, "self"), bit_in(a, "other")); }},

      {"relu",
       [](Args a) { return a.self().is_integer() ? maximum(a.self(), 0) : activated(Nonlinearity::relu, a.self()); }},
      {"gelu",
       [](Args a) {
         return activated(a.text("approximate") == "tanh" ? Nonlinearity::gelu_tanh : Nonlinearity::gelu, a.self());
       }},
      {"silu", [](Args a) { return activated(Nonlinearity::silu, a.self()); }},
      {"tanh", [](Args a) { return activated(Nonlinearity::tanh, a.self()); }},
      {"sigmoid special_expit", of_self<Code::sigmoid>},
      {"log_sigmoid", [](Args a) { return -softplus(-a.self()); }},
      {"softplus",
       [](Args a) {
         return where(less(a.real("threshold", 20), a.self() * a.real("beta", 1)), a.self(),
                      softplus(a.self() * a.real("beta", 1)) / a.real("beta", 1));
       }},
      {"mish", [](Args a) { return a.self() * map(Code::tanh, {softplus(a.self())}); }},
      {"leaky_relu", [](Args a) { return leaky(a.self(), a.real("negative_slope", 0.01)); }},
      {"prelu",
       [](Args a) { return leaky(a.self(), along(a.tensor("weight"), a.self().rank() > 1 ? 1 : 0, a.self().rank())); }},
      {"elu",
       [](Args a) {
         return exponential_unit(a.self(), a.real("alpha", 1), a.real("scale", 1), a.real("input_scale", 1));
       }},
      {"celu", [](Args a) { return exponential_unit(a.self(), a.real("alpha", 1), 1, 1 / a.real("alpha", 1)); }},
      {"selu", [](Args a) { return exponential_unit(a.self(), 1.6732632423543772, 1.0507009873554805); }},
      {"hardtanh", [](Args a) { return hard_tanh(a.self(), a.real("min_val", -1), a.real("max_val", 1)); }},
      {"relu6", [](Args a) { return hard_tanh(a.self(), 0, 6); }},
      {"hardsigmoid", [](Args a) { return hard_tanh(a.self() + 3, 0, 6) / 6; }},
      {"hardswish", [](Args a) { return a.self() * hard_tanh(a.self() + 3, 0, 6) / 6; }},
      {"threshold",
       [](Args a) { return where(less_equal(a.self(), a.tensor("threshold")), a.tensor("value"), a.self()); }},
      {"glu", gated_by_half},

      // A module that takes a gradient within its forward pass has these.
      {"threshold_backward",
       [](Args a) { return where(less_equal(a.self(), a.tensor("threshold")), 0, a.tensor("grad_output")); }},
      {"tanh_backward", [](Args a) { return a.tensor("grad_output") * (1 - a.tensor("output") * a.tensor("output")); }},
      {"sigmoid_backward",
       [](Args a) { return a.tensor("grad_output") * a.tensor("output") * (1 - a.tensor("output")); }},
  };
}

}  // namespace redco::pt2
