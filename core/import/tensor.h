// The handle through which ATen's ops are written, with PyTorch's own rules for axes, broadcasting and promotion.
#pragma once

#include <concepts>

#include "core/import/trace.h"

namespace redco::pt2 {

// A step of a trace, or a plain number that becomes one when it meets a tensor.
struct Tensor {
  Trace* trace = nullptr;
  int id = -1;
  double number = 0;
  bool is_whole_number = false;

  Tensor(Trace& owner, int step) : trace(&owner), id(step) {}
  Tensor(double value) : number(value) {}
  template <std::integral Integer>
  Tensor(Integer value) : number(static_cast<double>(value)), is_whole_number(true) {}

  const Step& step() const { return trace->steps[id]; }
  const Sizes& sizes() const { return step().sizes; }
  int rank() const { return static_cast<int>(sizes().size()); }
  bool is_integer() const { return trace == nullptr ? is_whole_number : step().is_integer; }

  // These two count from the end if they are given a negative axis.
  int axis(int64_t given) const;
  int64_t size(int64_t given) const { return rank() == 0 ? 1 : sizes()[axis(given)]; }

  template <typename T>
  bool is() const {
    return step().as<T>() != nullptr;
  }
  template <typename T>
  const T& op() const {
    return std::get<T>(step().op);
  }
  Tensor input(size_t position) const { return {*trace, step().inputs.at(position)}; }
};

using Tensors = std::vector<Tensor>;
using Axes = std::vector<int>;

// The result is real unless it is said to be an integer.
Tensor add_step(Operation op, Sizes sizes, const Tensors& operands, bool is_integer = false);

// Sources.
Tensor filled(Trace& trace, const Sizes& sizes, double value, bool is_integer);
Tensor in_trace(Trace& trace, Tensor x);
Tensor literal(Trace& trace, const Sizes& sizes, const std::vector<double>& values, bool is_integer);
Tensor count_of(Trace& trace, int64_t size);
Tensor arange(Trace& trace, int64_t size);
Tensor positions(Tensor like, int axis, int64_t size);  // 0, 1, 2... along that axis, in the rank of `like`

Tensor compact(Tensor x);                     // before it was expanded
std::optional<double> constant_in(Tensor x);  // if all its elements are known to be one number
bool is_arange(Tensor x);                     // whether its elements are 0, 1, 2...

// Views.
Tensor reshape(Tensor x, const Sizes& sizes);
Tensor expand(Tensor x, const Sizes& sizes);  // it may add axes in front
Tensor permute(Tensor x, const Axes& order);
Tensor move_axis(Tensor x, int from, int to);
Tensor with_rank(Tensor x, int rank);             // with axes of size 1 in front
Tensor along(Tensor vector, int axis, int rank);  // with axes of size 1 on both sides
Tensor split_axis(Tensor x, int axis, const Sizes& sizes);
Tensor join_axes(Tensor x, int first, int count);
Tensor slice(Tensor x, int axis, int64_t start, int64_t size, int64_t stride = 1);
bool lies_inside(const Sliced& op, int64_t size, int64_t whole);
Sizes with_size(Sizes sizes, int axis, int64_t size);

// Elementwise. A comparison gives 1 or 0.
Tensor map(Code code, Tensors operands);
Tensor to_real(Tensor x);
Tensor to_integer(Tensor x);
Tensor to_kind_of(Tensor like, Tensor x);
inline Tensor operator+(Tensor a, Tensor b) { return map(Code::add, {a, b}); }
inline Tensor operator-(Tensor a, Tensor b) { return map(Code::subtract, {a, b}); }
inline Tensor operator*(Tensor a, Tensor b) { return map(Code::multiply, {a, b}); }
inline Tensor operator/(Tensor a, Tensor b) { return map(Code::divide, {to_real(a), b}); }
inline Tensor operator-(Tensor x) { return x.is_integer() ? 0 - x : map(Code::negate, {x}); }
inline Tensor minimum(Tensor a, Tensor b) { return map(Code::minimum, {a, b}); }
inline Tensor maximum(Tensor a, Tensor b) { return map(Code::maximum, {a, b}); }
inline Tensor less(Tensor a, Tensor b) { return map(Code::less, {a, b}); }
inline Tensor less_equal(Tensor a, Tensor b) { return map(Code::less_equal, {a, b}); }
inline Tensor equal(Tensor a, Tensor b) { return map(Code::equal, {a, b}); }
inline Tensor not_equal(Tensor a, Tensor b) { return equal(equal(a, b), 0); }
inline Tensor where(Tensor condition, Tensor then, Tensor otherwise) {
  return map(Code::where, {condition, then, otherwise});
}
inline Tensor exp(Tensor x) { return map(Code::exp, {x}); }
inline Tensor log(Tensor x) { return map(Code::log, {x}); }
inline Tensor sqrt(Tensor x) { return map(Code::sqrt, {x}); }
inline Tensor sigmoid(Tensor x) { return map(Code::sigmoid, {x}); }
inline Tensor abs(Tensor x) { return maximum(x, -x); }
Tensor floor_divide(Tensor a, Tensor b);
Tensor power(Tensor x, Tensor exponent);
Tensor softplus(Tensor x);
inline Tensor x_log_y(Tensor x, Tensor y) { return x * log(where(equal(x, 0), 1, y)); }
Tensor activated(Nonlinearity function, Tensor x);
Tensor detach(Tensor x);
Sizes broadcast_sizes(const Tensors& operands);

// These keep the reduced axes, with size 1.
Axes all_axes(Tensor x, int first = 0);
Tensor count_along(Tensor x, const Axes& axes);
Tensor sum(Tensor x, const Axes& axes);
Tensor mean(Tensor x, const Axes& axes);
Tensor amax(Tensor x, const Axes& axes);
Tensor log_sum_exp(Tensor x, const Axes& axes);
Tensor vector_norm(Tensor x, double order, const Axes& axes);

Tensor softmax(Tensor x, int axis);  // zeros where all are minus infinity
Tensor cumulative_sum(Tensor x, int axis);
Tensor largest(Tensor x, int axis, int64_t count);
Tensor product(Tensor a, Tensor b, const Product& letters);
Tensor matmul(Tensor a, Tensor b);
Tensor linear(Tensor x, Tensor weight);

Tensor pad(Tensor x, int axis, int64_t before, int64_t after, Tensor value = 0);
Tensor with_slice(Tensor x, const Sliced& place, Tensor part);  // x, with `part` in the place of that slice
Tensor concatenate(Tensors parts, int axis);
Tensor gather(Tensor x, int axis, Tensor ids, int64_t frozen_row = -1);
Tensor take(Tensor x, int axis, Tensor ids, int64_t frozen_row = -1);  // all the axes of `ids` take the place of `axis`
Tensor scatter_sum(Tensor terms, int axis, Tensor ids, int64_t size);

}  // namespace redco::pt2
