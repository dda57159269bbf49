// ATen's ops that make a tensor from nothing but sizes, or from copies of others.
#include <algorithm>

#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

Tensor constant_result(Args args, Tensor value) {
  value = in_trace(args.trace, value);
  return expand(args.result().is_boolean() ? not_equal(value, 0) : value, args.result().sizes);
}

Tensor counted_from(Args args) {
  return arange(args.trace, args.result().sizes.empty() ? 1 : args.result().sizes[0]) * args.tensor("step", 1) +
         args.tensor("start", 0);
}

Tensor evenly_spaced(Args args) {
  const int64_t steps = args.integer("steps");
  const Tensor start = args.tensor("start");
  return start +
         arange(args.trace, steps) * ((args.tensor("end") - start) / maximum(count_of(args.trace, steps) - 1, 1));
}

// How far each element of a matrix lies above the diagonal.
Tensor above_diagonal(Tensor x) { return positions(x, -1, x.size(-1)) - positions(x, -2, x.size(-2)); }

Tensor identity_matrix(Args args) { return equal(above_diagonal(constant_result(args, 0)), 0); }

Tensor diagonal_of(Args args) {
  const Tensor x = args.self();
  require(args.integer("offset", args.integer("diagonal")) == 0, "redco has it only for the main diagonal");
  const int first = x.axis(args.integer("dim1", 0));
  const int second = x.axis(args.integer("dim2", x.rank() > 1 ? 1 : 0));
  if (x.rank() == 1) return where(identity_matrix(args), x, 0);
  const Tensor matrices = move_axis(move_axis(x, second, -1), first - (first > second ? 1 : 0), -2);
  require(matrices.size(-1) == matrices.size(-2), "redco has it only for square matrices");
  return gather(matrices, -1, positions(matrices, -2, matrices.size(-2)));
}

Tensor drawn_integers(Args args) {
  const Tensor low = args.tensor("low", 0);
  const Tensor span = args.tensor("high") - low;
  return low + minimum(to_integer(args.uniform(args.result().sizes) * span), span - 1);
}

// The largest of the log-probabilities with Gumbel's noise.
Tensor drawn_classes(Args args) {
  const int64_t count = args.integer("num_samples");
  require(count == 1 || !args.flag("replacement"), "redco has it only without replacement");
  return largest(log(detach(args.self())) - log(-log(args.uniform(args.self().sizes()) + 0x1p-25)), -1, count);
}

Tensor stacked(Args args) {
  Tensors parts = args.tensors("tensors");
  const int axis = with_rank(parts[0], parts[0].rank() + 1).axis(args.integer("dim"));
  for (Tensor& part : parts) part = join_axes(part, axis, 0);
  return concatenate(parts, axis);
}

// `inside` repeats each element in its place, and otherwise the whole axis follows itself.
Tensor repeated_along(Tensor x, int axis, int64_t times, bool inside) {
  const Tensor apart = join_axes(x, axis + (inside ? 1 : 0), 0);
  return join_axes(expand(apart, with_size(apart.sizes(), axis + (inside ? 1 : 0), times)), axis, 2);
}

Tensor tiled(Args args) {
  const Sizes& sizes = args.result().sizes;
  Tensor x = with_rank(args.self(), static_cast<int>(sizes.size()));
  for (const int axis : all_axes(x))
    x = repeated_along(x, axis, sizes[axis] / std::max<int64_t>(x.size(axis), 1), /*inside=*/false);
  return x;
}

Tensors all_broadcast(Args args) {
  Tensors all = args.tensors("tensors");
  for (Tensor& each : all) each = expand(each, args.result().sizes);
  return all;
}

Tensors grid_of(Args args) {
  Tensors all = args.tensors("tensors");
  const int rank = static_cast<int>(all.size());
  for (int index = 0; index < rank; ++index) {
    const int axis = args.text("indexing") == "xy" && index < 2 && rank > 1 ? 1 - index : index;
    all[index] = expand(along(all[index], axis, rank), args.result().sizes);
  }
  return all;
}

}  // namespace

AtenOps source_ops() {
  return {

      {"zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided",
       [](Args a) { return constant_result(a, 0); }},
      {"ones ones_like new_ones", [](Args a) { return constant_result(a, 1); }},
      {"full full_like new_full", [](Args a) { return constant_result(a, a.tensor("fill_value")); }},
      {"fill", [](Args a) { return constant_result(a, a.tensor("value")); }},
      {"copy", [](Args a) { return constant_result(a, a.tensor("src")); }},
      {"scalar_tensor", [](Args a) { return constant_result(a, a.self()); }},
      {"arange", counted_from},
      {"linspace", evenly_spaced},
      {"eye", identity_matrix},
      {"diag diagonal", diagonal_of},
      {"tril",
       [](Args a) { return where(less_equal(above_diagonal(a.self()), a.tensor("diagonal", 0)), a.self(), 0); }},
      {"triu",
       [](Args a) { return where(less_equal(a.tensor("diagonal", 0), above_diagonal(a.self())), a.self(), 0); }},
      {"rand rand_like", [](Args a) { return a.uniform(a.result().sizes); }},
      {"uniform",
       [](Args a) { return a.real("from", 0) + (a.real("to", 1) - a.real("from", 0)) * a.uniform(a.result().sizes); }},
      {"randn randn_like normal",
       [](Args a) { return a.normal(a.result().sizes) * a.tensor("std", 1) + a.tensor("mean", 0); }},
      {"exponential", [](Args a) { return log(1 - a.uniform(a.result().sizes)) / -a.real("lambd", 1); }},
      {"bernoulli",
       [](Args a) {
         return less(a.uniform(a.result().sizes),
                     a.call.op == "bernoulli" && !a.has("p") ? a.self() : a.tensor("p", 0.5));
       }},
      {"randint randint_like", drawn_integers},
      {"randperm", [](Args a) { return largest(a.uniform(a.result().sizes), 0, a.integer("n")); }},
      {"multinomial", drawn_classes},
      {"cat concat concatenate",
       [](Args a) { return concatenate(a.tensors("tensors"), static_cast<int>(a.integer("dim"))); }},
      {"stack", stacked},
      {"repeat tile", tiled},
      {"repeat_interleave",
       [](Args a) {
         return repeated_along(a.has("dim") ? a.self() : along(a.self(), 0, 1), a.axis(), a.integer("repeats"),
                               /*inside=*/true);
       }},
      {"broadcast_tensors", all_broadcast},
      {"meshgrid", grid_of},
  };
}

}  // namespace redco::pt2
