#include "core/import/patterns.h"

#include <algorithm>

#include "core/import/fold.h"

namespace redco::pt2 {
namespace {

// The other operand of a step that has this constant, or any constant, at that position.
std::optional<Tensor> beside_constant(Tensor x, Code code, size_t position, std::optional<double> wanted = {}) {
  const Tensors operands = operands_of(x, code);
  if (operands.empty() || !constant_in(operands[position]) || (wanted && constant_in(operands[position]) != wanted))
    return std::nullopt;
  return operands[1 - position];
}

// x * rsqrt(mean(x * x) + epsilon)
std::optional<Tensor> as_rms_norm(Tensor x, Tensor factor) {
  const std::optional<Tensor> root = beside_constant(factor, Code::divide, 0, 1);
  if (!root || operands_of(*root, Code::sqrt).empty() || x.is_integer() || counts_rows(x.size(-1))) return std::nullopt;
  const Tensor shifted = root->input(0);
  const std::optional<Tensor> mean_square = beside_constant(shifted, Code::add, 1);
  if (!mean_square || x.size(-1) == 1 || mean_square->id != mean(x * x, {-1}).id) return std::nullopt;
  return add_step(Norm{.epsilon = static_cast<float>(constant_in(shifted.input(1)).value_or(0))}, x.sizes(), {x});
}

std::optional<Tensor> as_fused_product(Tensor x, Tensor other) {
  if (other.is_integer()) return std::nullopt;
  const bool is_bare = x.step().inputs.size() == 1;
  if (x.is<Norm>() && is_bare && other.rank() <= x.rank() && other.size(-1) == x.size(-1) &&
      product_of(other.sizes()) == x.size(-1))
    return add_step(x.op<Norm>(), x.sizes(), {x.input(0), along(other, 0, 1)});
  if (x.is<Activation>() && is_bare && other.sizes() == x.sizes() && !other.is<Expanded>() && other.id != x.id)
    return add_step(x.op<Activation>(), x.sizes(), {x.input(0), other});
  return as_rms_norm(x, other);
}

// x * cos + cat(-x[half:], x[:half]) * sin, with tables that are constant and have the positions along one axis.
std::optional<Tensor> as_rotary(Tensor first, Tensor second) {
  const Tensors straight = operands_of(first, Code::multiply);
  const Tensors turned = operands_of(second, Code::multiply);
  if (straight.empty() || turned.empty() || !turned[0].is<Joined>() || straight[0].sizes() != first.sizes())
    return std::nullopt;
  const Tensor x = straight[0];
  const int64_t pairs = x.size(-1) / 2;
  const auto half_of = [&](Tensor whole, int index) { return slice(whole, -1, index * pairs, pairs); };
  if (!straight[1].is<Literal>() || !turned[1].is<Literal>() || turned[0].sizes() != x.sizes() ||
      turned[0].id != concatenate({-half_of(x, 1), half_of(x, 0)}, -1).id)
    return std::nullopt;
  const Sizes& sizes = straight[1].sizes();
  const int axis = static_cast<int>(std::ranges::max_element(sizes.begin(), sizes.end() - 1) - sizes.begin());
  if (x.rank() < 2 || sizes != turned[1].sizes() || sizes[axis] == 1 || sizes.back() != 2 * pairs ||
      product_of(sizes) != sizes[axis] * sizes.back())
    return std::nullopt;
  Tensors tables;
  for (const Tensor table : {straight[1], turned[1]}) {
    if (half_of(table, 0).id != half_of(table, 1).id) return std::nullopt;
    tables.push_back(reshape(half_of(table, 0), {sizes[axis], 1, pairs}));
  }
  return add_step(Rotated{axis}, x.sizes(), {x, concatenate(tables, 1)});
}

Tensor sliced_early(Tensor x, const Sliced& op, int64_t size, int depth) {
  constexpr int kMostDepth = 4;  // a bias and a soft cap
  if (x.size(op.axis) == 1) return x;
  if (const auto* letters = x.step().as<Product>();
      letters != nullptr && letters->b.find(letters->result[op.axis]) == std::string::npos) {
    const int axis = static_cast<int>(letters->a.find(letters->result[op.axis]));
    return product(slice(x.input(0), axis, op.start, size, op.stride), x.input(1), *letters);
  }
  if ((!x.is<Mapped>() && !x.is<Activation>()) || depth == kMostDepth)
    return slice(x, op.axis, op.start, size, op.stride);
  Tensors operands;
  for (size_t index = 0; index < x.step().inputs.size(); ++index)
    operands.push_back(sliced_early(x.input(index), op, size, depth + 1));
  return add_step(x.step().op, with_size(x.sizes(), op.axis, size), operands, x.is_integer());
}

}  // namespace

Tensors operands_of(Tensor x, Code code) {
  Tensors operands;
  if (!x.is<Mapped>() || x.op<Mapped>().code != code) return operands;
  for (const int input : x.step().inputs) operands.emplace_back(*x.trace, input);
  return operands;
}

Tensor fused_product(Tensor a, Tensor b) {
  const std::optional<Tensor> fused = as_fused_product(a, b);
  return fused ? *fused : as_fused_product(b, a).value_or(a * b);
}

Tensor fused_sum(Tensor a, Tensor b) { return as_rotary(a, b).value_or(a + b); }

Tensor with_slices_before_head(Tensor logits) {
  if (logits.is<Reshaped>()) return reshape(with_slices_before_head(logits.input(0)), logits.sizes());
  if (logits.is<Permuted>()) return permute(with_slices_before_head(logits.input(0)), logits.op<Permuted>().order);
  const auto* op = logits.step().as<Sliced>();
  if (op == nullptr || !lies_inside(*op, logits.size(op->axis), logits.input(0).size(op->axis))) return logits;
  return sliced_early(logits.input(0), *op, logits.size(op->axis), 0);
}

}  // namespace redco::pt2
