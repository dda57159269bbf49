#include "core/import/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/import/fold.h"

namespace redco::pt2 {
namespace {

constexpr int64_t kLongestLiteralRange = int64_t{1} << 22;

uint32_t word_for(double value, bool is_integer) {
  // Masks use the largest finite float, which bf16 would round to infinity.
  constexpr double kLargestBFloat16 = 0x1.fep127;
  if (!is_integer)
    return std::bit_cast<uint32_t>(
        static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargestBFloat16, kLargestBFloat16) : value));
  require(std::abs(value) <= INT32_MAX || std::abs(value) >= 0x1p63, "it has an integer beyond 32 bits");
  return static_cast<int32_t>(std::clamp<double>(value, -INT32_MAX, INT32_MAX));
}

Trace& trace_among(const Tensors& operands) {
  const auto found = std::ranges::find_if(operands, [](Tensor each) { return each.trace != nullptr; });
  require(found != operands.end());
  return *found->trace;
}

int64_t as_size(Wide product) {
  require(product >= 0 && product <= INT64_MAX, "it makes a tensor that is too large");
  return static_cast<int64_t>(product);
}

Tensor reduce_along(Reduction reduction, Tensor x, const Axes& axes) {
  Sizes sizes = x.sizes();
  for (const int axis : x.rank() == 0 ? Axes{} : axes) sizes[x.axis(axis)] = 1;
  if (product_of(x.sizes()) == 0) return filled(*x.trace, sizes, 0, x.is_integer());
  return sizes == x.sizes() ? x : to_kind_of(x, add_step(Reduced{reduction}, sizes, {to_real(x)}));
}

// It only keeps the exponentials in range.
Tensor shift_for(Tensor x, const Axes& axes) { return maximum(amax(detach(x), axes), -0x1p127); }

std::string letters_from(char first, int count) {
  std::string letters(count, first);
  std::iota(letters.begin(), letters.end(), first);
  return letters;
}

}  // namespace

int Tensor::axis(int64_t given) const {
  const int count = std::max(rank(), 1);
  require(given >= -count && given < count, "it names a dimension that its operand lacks");
  return static_cast<int>((given + count) % count);
}

Tensor add_step(Operation op, Sizes sizes, const Tensors& operands, bool is_integer) {
  Step step{std::move(op), std::move(sizes), {}, is_integer};
  for (const Tensor operand : operands) step.inputs.push_back(operand.id);
  Trace& trace = trace_among(operands);
  return {trace, trace.add(std::move(step))};
}

Tensor filled(Trace& trace, const Sizes& sizes, double value, bool is_integer) {
  return expand(literal(trace, Sizes(sizes.size(), 1), {value}, is_integer), sizes);
}

Tensor in_trace(Trace& trace, Tensor x) {
  return x.trace != nullptr ? x : filled(trace, {}, x.number, x.is_whole_number);
}

Tensor literal(Trace& trace, const Sizes& sizes, const std::vector<double>& values, bool is_integer) {
  require(product_of(sizes) == std::ssize(values));
  Words words;
  words.reserve(values.size());
  for (const double value : values) words.push_back(word_for(value, is_integer));
  return {trace, trace.add({Literal{std::move(words)}, sizes, {}, is_integer})};
}

Tensor count_of(Trace& trace, int64_t size) {
  return counts_rows(size) ? Tensor(trace, trace.add({Count{size}, {}, {}, true})) : in_trace(trace, size);
}

Tensor arange(Trace& trace, int64_t size) {
  require(size >= 0);
  if (size > kLongestLiteralRange) return {trace, trace.add({Iota{}, {size}, {}, true})};
  Words words(size);
  std::iota(words.begin(), words.end(), 0);
  return {trace, trace.add({Literal{std::move(words)}, {size}, {}, true})};
}

Tensor positions(Tensor like, int axis, int64_t size) {
  return along(arange(*like.trace, size), like.axis(axis), like.rank());
}

Tensor compact(Tensor x) { return x.is<Expanded>() ? x.input(0) : x; }

std::optional<double> constant_in(Tensor x) {
  if (x.trace == nullptr) return x.number;
  const auto* known = compact(x).step().as<Literal>();
  return known != nullptr && known->words.size() == 1 ? std::optional(number_in(known->words[0], x.is_integer()))
                                                      : std::nullopt;
}

bool is_arange(Tensor x) {
  if (x.is<Reshaped>()) return x.input(0).is<Iota>();
  if (!x.is<Literal>() || !x.is_integer()) return x.is<Iota>();
  uint32_t next = 0;
  return std::ranges::all_of(x.op<Literal>().words, [&](uint32_t word) { return word == next++; });
}

Tensor reshape(Tensor x, const Sizes& sizes) {
  require(product_of(sizes) == product_of(x.sizes()));
  return add_step(Reshaped{}, sizes, {x}, x.is_integer());
}

Tensor expand(Tensor x, const Sizes& sizes) {
  x = with_rank(x, static_cast<int>(sizes.size()));
  for (int axis = 0; axis < x.rank(); ++axis) require(x.size(axis) == 1 || x.size(axis) == sizes[axis]);
  return add_step(Expanded{}, sizes, {x}, x.is_integer());
}

Tensor permute(Tensor x, const Axes& order) {
  require(std::ranges::is_permutation(order, all_axes(x)));
  Sizes sizes;
  for (const int axis : order) sizes.push_back(x.size(axis));
  return add_step(Permuted{order}, sizes, {x}, x.is_integer());
}

Tensor move_axis(Tensor x, int from, int to) {
  Axes order = all_axes(x);
  std::erase(order, x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return permute(x, order);
}

Tensor with_rank(Tensor x, int rank) {
  require(rank >= x.rank());
  Sizes sizes = x.sizes();
  sizes.insert(sizes.begin(), rank - x.rank(), 1);
  return reshape(x, sizes);
}

Tensor along(Tensor vector, int axis, int rank) {
  return reshape(vector, with_size(Sizes(rank, 1), axis, as_size(product_of(vector.sizes()))));
}

Tensor split_axis(Tensor x, int axis, const Sizes& sizes) {
  require(x.rank() > 0);
  Sizes all = x.sizes();
  all.insert(all.erase(all.begin() + x.axis(axis)), sizes.begin(), sizes.end());
  return reshape(x, all);
}

Tensor join_axes(Tensor x, int first, int count) {
  require(first >= 0 && count >= 0 && first + count <= x.rank());
  Sizes sizes = x.sizes();
  const int64_t joined = as_size(product_of({sizes.begin() + first, sizes.begin() + first + count}));
  sizes.insert(sizes.erase(sizes.begin() + first, sizes.begin() + first + count), joined);
  return reshape(x, sizes);
}

Tensor slice(Tensor x, int axis, int64_t start, int64_t size, int64_t stride) {
  constexpr int64_t kFarthest = kRows * kLargestSize;
  require(x.rank() > 0 && start > -kFarthest && start < kFarthest && !counts_rows(stride));
  if (x.size(axis) == 0) return filled(*x.trace, with_size(x.sizes(), x.axis(axis), size), 0, x.is_integer());
  return add_step(Sliced{x.axis(axis), start, stride}, with_size(x.sizes(), x.axis(axis), size), {x}, x.is_integer());
}

bool lies_inside(const Sliced& op, int64_t size, int64_t whole) {
  const Wide last = op.start + Wide{size - 1} * op.stride;
  return std::min<Wide>(op.start, last) >= 0 && std::max<Wide>(op.start, last) < whole;
}

Sizes with_size(Sizes sizes, int axis, int64_t size) {
  require(axis >= 0 && axis < std::ssize(sizes));
  sizes[axis] = size;
  return sizes;
}

Sizes broadcast_sizes(const Tensors& operands) {
  Sizes sizes;
  for (const Tensor operand : operands) {
    if (operand.rank() > std::ssize(sizes)) sizes.insert(sizes.begin(), operand.rank() - sizes.size(), 1);
    for (int back = 1; back <= operand.rank(); ++back) {
      int64_t& size = sizes[sizes.size() - back];
      require(size == 1 || operand.size(-back) == 1 || size == operand.size(-back));
      if (size == 1) size = operand.size(-back);
    }
  }
  return sizes;
}

Tensor map(Code code, Tensors operands) {
  Trace& trace = trace_among(operands);
  const std::span numbers = std::span(operands).subspan(code == Code::where ? 1 : 0);
  const bool on_integers =
      code == Code::to_float || (code <= Code::where && std::ranges::all_of(numbers, &Tensor::is_integer));
  require(code != Code::where || operands[0].is_integer());
  for (Tensor& each : numbers) each = on_integers ? each : to_real(each);
  for (Tensor& each : operands) each = in_trace(trace, each);
  const Sizes sizes = broadcast_sizes(operands);
  for (Tensor& each : operands) each = with_rank(each, static_cast<int>(sizes.size()));
  return add_step(Mapped{code}, sizes, operands, gives_integer({code, on_integers}));
}

Tensor to_real(Tensor x) {
  if (x.trace == nullptr) return x.number;
  return x.is_integer() ? map(Code::to_float, {x}) : x;
}

Tensor to_integer(Tensor x) { return x.is_integer() ? x : map(Code::to_integer, {x}); }

Tensor to_kind_of(Tensor like, Tensor x) {
  x = in_trace(*like.trace, x);
  return like.is_integer() ? to_integer(x) : to_real(x);
}

Tensor floor_divide(Tensor a, Tensor b) {
  return a.is_integer() && b.is_integer() ? map(Code::divide, {a, b}) : map(Code::floor, {a / b});
}

Tensor power(Tensor x, Tensor exponent) {
  constexpr double kMostProducts = 8;
  const double known = constant_in(exponent).value_or(NAN);
  if (known == 0) return filled(*x.trace, x.sizes(), 1, x.is_integer());
  if (known == 1) return x;
  if (known == 0.5) return sqrt(x);
  if (known < 0 && known >= -kMostProducts) return 1 / power(x, -known);
  if (known <= kMostProducts && known == std::floor(known) && known > 0) return power(x, known - 1) * x;
  const Tensor is_zero = equal(x, 0);
  const Tensor magnitude = exp(exponent * log(where(is_zero, 1, abs(x))));
  const Tensor half = in_trace(*x.trace, exponent) / 2;
  const Tensor parity = half - map(Code::floor, {half});
  const Tensor sign = where(less(x, 0), where(equal(parity, 0), 1, where(equal(parity, 0.5), -1, NAN)), 1);
  const Tensor at_zero = where(less(0, half), 0, where(equal(half, 0), 1, HUGE_VAL));
  const Tensor result = where(is_zero, at_zero, magnitude * sign);
  return x.is_integer() && exponent.is_integer() ? map(Code::floor, {result + 0.5}) : result;
}

Tensor softplus(Tensor x) {
  constexpr double kLinearFrom = 20;
  return where(less(kLinearFrom, x), x, map(Code::log1p, {exp(minimum(x, kLinearFrom + 1))}));
}

Tensor activated(Nonlinearity function, Tensor x) { return add_step(Activation{function}, x.sizes(), {to_real(x)}); }

Tensor detach(Tensor x) { return add_step(Detached{}, x.sizes(), {x}, x.is_integer()); }

Axes all_axes(Tensor x, int first) {
  Axes axes(std::max(x.rank() - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor count_along(Tensor x, const Axes& axes) {
  Tensor count = in_trace(*x.trace, 1.0);
  for (const int axis : axes) count = count * count_of(*x.trace, x.size(axis));
  return count;
}

Tensor sum(Tensor x, const Axes& axes) { return reduce_along(Reduction::sum, x, axes); }
Tensor mean(Tensor x, const Axes& axes) { return sum(to_real(x), axes) / count_along(x, axes); }
Tensor amax(Tensor x, const Axes& axes) { return reduce_along(Reduction::max, x, axes); }

Tensor log_sum_exp(Tensor x, const Axes& axes) {
  const Tensor shift = shift_for(x, axes);
  return log(sum(exp(x - shift), axes)) + shift;
}

Tensor vector_norm(Tensor x, double order, const Axes& axes) {
  if (order == 0) return sum(to_real(not_equal(x, 0)), axes);
  if (std::isinf(order)) return order > 0 ? amax(abs(x), axes) : -amax(-abs(x), axes);
  if (order == 1) return sum(abs(x), axes);
  const Tensor total = sum(power(order == 2 ? x : abs(x), order), axes);
  // A norm of zero has no slope, as in PyTorch.
  return where(equal(total, 0), 0, power(where(equal(total, 0), 1, total), 1 / order));
}

Tensor softmax(Tensor x, int axis) {
  const Tensor weights = exp(x - shift_for(x, {axis}));
  const Tensor total = sum(weights, {axis});
  return weights / where(equal(total, 0), 1, total);
}

Tensor cumulative_sum(Tensor x, int axis) {
  return x.size(axis) == 1 ? x : add_step(Cumulated{x.axis(axis)}, x.sizes(), {x}, x.is_integer());
}

Tensor largest(Tensor x, int axis, int64_t count) {
  require(count <= x.size(axis));
  if (x.size(axis) == 1) return filled(*x.trace, x.sizes(), 0, /*is_integer=*/true);
  return add_step(Largest{x.axis(axis)}, with_size(x.sizes(), x.axis(axis), count), {to_real(x)}, /*is_integer=*/true);
}

Tensor product(Tensor a, Tensor b, const Product& letters) {
  require(a.rank() == std::ssize(letters.a) && b.rank() == std::ssize(letters.b));
  std::map<char, int64_t> sizes;
  for (const auto& [operand, own] : {std::pair(a, letters.a), {b, letters.b}}) {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      require(std::ranges::count(own, own[axis]) == 1, "it takes a diagonal");
      int64_t& size = sizes.try_emplace(own[axis], 1).first->second;
      require(size == 1 || operand.size(axis) == 1 || size == operand.size(axis));
      if (size == 1) size = operand.size(axis);
    }
  }
  Sizes result;
  for (const char letter : letters.result) {
    require(sizes.contains(letter) && std::ranges::count(letters.result, letter) == 1);
    result.push_back(sizes.extract(letter).mapped());
  }
  if (std::ranges::any_of(sizes, [](const auto& summed) { return summed.second == 0; }))
    return filled(*a.trace, result, 0, false);
  if (std::ranges::any_of(sizes, [](const auto& summed) { return summed.second > 1; }))
    return add_step(letters, result, {to_real(a), to_real(b)});

  // With nothing to sum, it is an elementwise product, and may be folded.
  const auto placed = [&](Tensor operand, const std::string& own) {
    Axes order = all_axes(operand);
    std::ranges::stable_sort(order, {}, [&](int axis) { return letters.result.find(own[axis]); });
    Sizes spread;
    for (const char letter : letters.result)
      spread.push_back(own.find(letter) == std::string::npos ? 1 : operand.size(own.find(letter)));
    return reshape(permute(operand, order), spread);
  };
  return placed(a, letters.a) * placed(b, letters.b);
}

Tensor matmul(Tensor a, Tensor b) {
  require(a.rank() > 0 && b.rank() > 0);
  const std::string batch = letters_from('A', std::max({a.rank(), b.rank(), 2}) - 2);
  const auto leading = [&](Tensor x) { return batch.substr(batch.size() - std::max(x.rank() - 2, 0)); };
  const std::string rows = a.rank() > 1 ? "m" : "";
  const std::string columns = b.rank() > 1 ? "n" : "";
  return product(a, b, {leading(a) + rows + "k", leading(b) + "k" + columns, batch + rows + columns});
}

Tensor linear(Tensor x, Tensor weight) {
  require(x.rank() > 0);
  const std::string rows = letters_from('A', x.rank() - 1);
  const std::string columns = weight.rank() > 1 ? "n" : "";
  return product(x, weight, {rows + "k", columns + "k", rows + columns});
}

Tensor pad(Tensor x, int axis, int64_t before, int64_t after, Tensor value) {
  const int64_t size = as_size(Wide{before} + x.size(axis) + after);
  const Tensor padded = slice(x, axis, -before, size);
  if (constant_in(value) == 0) return padded;
  const Tensor place = positions(x, axis, size) - count_of(*x.trace, before);
  return where(less_equal(0, place) * less(place, count_of(*x.trace, x.size(axis))), padded, to_kind_of(x, value));
}

Tensor with_slice(Tensor x, const Sliced& place, Tensor part) {
  const int axis = place.axis;
  require(place.stride > 0 && with_size(part.sizes(), axis, 0) == with_size(x.sizes(), axis, 0));
  if (part.sizes() == x.sizes()) return part;
  const Tensor offset = positions(x, axis, x.size(axis)) - count_of(*x.trace, place.start);
  const Tensor index = floor_divide(offset, place.stride);
  const Tensor is_within = less_equal(0, index) * less(index, count_of(*x.trace, part.size(axis)));
  if (place.stride == 1) return where(is_within, slice(part, axis, -place.start, x.size(axis)), x);
  return where(is_within * equal(index * place.stride, offset), gather(part, axis, index), x);
}

Tensor concatenate(Tensors parts, int axis) {
  require(!parts.empty());
  const Tensor first = parts[0];
  std::erase_if(parts, [](Tensor part) { return product_of(part.sizes()) == 0; });
  if (parts.size() < 2) return parts.empty() ? first : parts[0];
  const bool is_integer = std::ranges::all_of(parts, &Tensor::is_integer);
  axis = parts[0].axis(axis);
  Wide total = 0;
  for (Tensor& part : parts) {
    require(with_size(part.sizes(), axis, 0) == with_size(parts[0].sizes(), axis, 0));
    total += part.size(axis);
    part = is_integer ? part : to_real(part);
  }
  const Sizes sizes = with_size(parts[0].sizes(), axis, as_size(total));
  if (!is_integer && std::ranges::all_of(parts, [&](Tensor part) { return part.sizes() == parts[0].sizes(); }))
    return add_step(Joined{axis}, sizes, parts);
  Tensor joined = 0;
  for (int64_t before = 0; const Tensor part : parts) {
    joined = joined + slice(part, axis, -before, sizes[axis]);
    before += part.size(axis);
  }
  return joined;
}

Tensor gather(Tensor x, int axis, Tensor ids, int64_t frozen_row) {
  require(x.rank() > 0 && x.rank() == ids.rank() && ids.is_integer() && x.size(axis) > 0);
  axis = x.axis(axis);
  Sizes sizes = ids.sizes();
  for (int other = 0; other < x.rank(); ++other) {
    require(other == axis || sizes[other] == 1 || x.size(other) == 1 || sizes[other] == x.size(other));
    if (other != axis && sizes[other] == 1) sizes[other] = x.size(other);
  }
  const bool is_identity =
      is_arange(compact(ids)) && compact(ids).sizes() == with_size(Sizes(x.rank(), 1), axis, x.size(axis));
  if (frozen_row < 0 && is_identity) return expand(x, sizes);
  if (compact(x).size(axis) == 1) {
    const Tensor is_inside = less_equal(0, ids) * less(ids, count_of(*x.trace, x.size(axis)));
    return expand(where(is_inside, where(equal(ids, frozen_row), detach(compact(x)), compact(x)), 0), sizes);
  }
  return add_step(Gathered{axis, frozen_row}, sizes, {x, ids}, x.is_integer());
}

Tensor take(Tensor x, int axis, Tensor ids, int64_t frozen_row) {
  axis = x.axis(axis);
  ids = with_rank(ids, std::max(ids.rank(), 1));
  Sizes spread(x.rank(), 1);
  require(axis < x.rank());
  spread.insert(spread.erase(spread.begin() + axis), ids.sizes().begin(), ids.sizes().end());
  return gather(split_axis(x, axis, with_size(Sizes(ids.rank(), 1), 0, x.size(axis))), axis, reshape(ids, spread),
                frozen_row);
}

Tensor scatter_sum(Tensor terms, int axis, Tensor ids, int64_t size) {
  require(terms.rank() > 0 && terms.rank() == ids.rank() && ids.is_integer());
  axis = terms.axis(axis);
  const Sizes sizes = broadcast_sizes({terms, ids});
  if (size == 1) return sum(where(equal(ids, 0), terms, 0), {axis});
  if (product_of(sizes) == 0) return filled(*terms.trace, with_size(sizes, axis, size), 0, terms.is_integer());
  ids = expand(ids, with_size(ids.sizes(), axis, sizes[axis]));
  return to_kind_of(terms,
                    add_step(Scattered{axis}, with_size(sizes, axis, size), {expand(to_real(terms), sizes), ids}));
}

}  // namespace redco::pt2
