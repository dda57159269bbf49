// ATen's ops whose results share their operand's memory.
#include <algorithm>

#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

Views same_elements(Args args) { return {{{Reshaped{}, args.result().sizes}}}; }

Views permuted(Args args, const Axes& order) { return {{{Permuted{order}, args.result().sizes}}}; }

Views transposed(Args args, int64_t first, int64_t second) {
  Axes order = all_axes(args.self());
  if (order.size() > 1) std::swap(order[args.self().axis(first)], order[args.self().axis(second)]);
  return permuted(args, order);
}

Views moved_axes(Args args) {
  const Axes from = args.axes("source");
  const Axes to = args.axes("destination");
  require(from.size() == to.size() && args.self().rank() > 0);
  Axes rest = all_axes(args.self());
  Axes order(rest.size(), -1);
  for (size_t index = 0; index < from.size(); ++index) std::erase(rest, order[to[index]] = from[index]);
  for (size_t next = 0; int& axis : order) axis = axis < 0 && next < rest.size() ? rest[next++] : axis;
  return permuted(args, order);
}

// The result may lack the axis.
View run_along(Args args, size_t position, int axis, int64_t start, int64_t stride = 1) {
  const Tensor x = args.self();
  const Sizes& sizes = args.result(position).sizes;
  const int64_t size = std::ssize(sizes) == x.rank() && x.rank() > 0 ? sizes[axis] : 1;
  return {{Sliced{axis, start, stride}, with_size(x.sizes(), axis, size)}, {Reshaped{}, sizes}};
}

Views run_from(Args args, const char* start) {
  const int64_t size = args.self().size(args.axis());
  const int64_t given = args.integer(start);
  // As far as the number of rows is known, any fixed index lies within them.
  const int64_t first = std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  return {run_along(args, 0, args.axis(), first, args.integer("step", 1))};
}

Views consecutive_runs(Args args) {
  Views views;
  for (int64_t start = 0; views.size() < args.call.results.size();) {
    views.push_back(run_along(args, views.size(), args.axis(), start));
    start += views.back()[0].sizes[args.axis()];
  }
  return views;
}

Views broadcast_view(Args args) {
  const Sizes& sizes = args.result().sizes;
  return {{{Reshaped{}, with_rank(args.self(), static_cast<int>(sizes.size())).sizes()}, {Expanded{}, sizes}}};
}

}  // namespace

AtenOps view_ops() {
  return {

      {"view _unsafe_view reshape view_as reshape_as flatten unflatten ravel squeeze unsqueeze atleast_1d atleast_2d "
       "atleast_3d",
       same_elements},
      {"alias contiguous resolve_conj resolve_neg", same_elements},
      {"expand expand_as broadcast_to", broadcast_view},
      {"permute", [](Args a) { return permuted(a, a.axes("dims")); }},
      {"transpose swapdims", [](Args a) { return transposed(a, a.integer("dim0"), a.integer("dim1")); }},
      {"swapaxes", [](Args a) { return transposed(a, a.integer("axis0"), a.integer("axis1")); }},
      {"t mT mH matrix_H", [](Args a) { return transposed(a, -2, -1); }},
      {"numpy_T",
       [](Args a) {
         const Axes order = all_axes(a.self());
         return permuted(a, {order.rbegin(), order.rend()});
       }},
      {"movedim moveaxis", moved_axes},
      {"slice narrow", [](Args a) { return run_from(a, "start"); }},
      {"select", [](Args a) { return run_from(a, "index"); }},
      {"split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split unbind", consecutive_runs},
  };
}

}  // namespace redco::pt2
