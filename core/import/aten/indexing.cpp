// ATen's ops that read or write by index.
#include <algorithm>
#include <cmath>

#include "core/import/aten.h"

namespace redco::pt2 {
namespace {

Tensor checked_ids(Args args, Tensor ids, int64_t count) {
  args.trace.index_uses.push_back({ids.id, count});
  return ids;
}

Tensor from_start(Tensor ids, int64_t size) {
  return is_arange(compact(ids)) ? ids : where(less(ids, 0), ids + count_of(*ids.trace, size), ids);
}

// x[indices] as one gather: `table` has the axes of the indices, then one that `ids` picks along, and then those that
// are not indexed. An index that just counts along one of its axes, as arange(batch)[:, None] does, picks nothing.
struct Indexing {
  Axes order;  // of x's axes, in the table
  Tensor table, ids;
  int axis;          // that `ids` picks along
  int leading_axes;  // that are not indexed, and stand before the indices' in PyTorch's result

  // From [indices..., 1, rest...] to PyTorch's order, and back.
  Tensor as_result(Tensor picked) const {
    for (int moved = 0; moved < leading_axes; ++moved) picked = move_axis(picked, axis + 1 + moved, moved);
    return picked;
  }
  Tensor as_picked(Tensor result) const {
    result = join_axes(with_rank(result, table.rank() - 1), leading_axes + axis, 0);
    for (int moved = 0; moved < leading_axes; ++moved) result = move_axis(result, 0, axis + leading_axes);
    return result;
  }
};

Indexing arrange_indexing(Args args) {
  const Tensor x = args.self();
  std::vector<std::optional<Tensor>> indices = args.optional_tensors("indices");
  require(std::ssize(indices) <= x.rank());
  Axes indexed;
  Tensors given;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (const std::optional<Tensor> index = indices[axis]) {
      indexed.push_back(axis);
      given.push_back(*index);
    }
  }
  require(!given.empty());
  const Sizes sizes = broadcast_sizes(given);
  const int rank = static_cast<int>(sizes.size());

  std::map<int, int> counted;  // from an axis of the indices to the one of x that follows it
  Axes picked;
  Tensor ids = filled(args.trace, sizes, 0, /*is_integer=*/true);
  int64_t choices = 1;
  for (size_t position = 0; position < given.size(); ++position) {
    const Tensor index = with_rank(given[position], rank);
    const int64_t size = x.size(indexed[position]);
    const Sizes& own = compact(index).sizes();
    const int follows = static_cast<int>(std::ranges::find(own, size) - own.begin());
    const bool counts = follows < rank && product_of(own) == size && is_arange(compact(index));
    if (counts && counted.emplace(follows, indexed[position]).second) continue;
    picked.push_back(indexed[position]);
    ids = ids * count_of(args.trace, size) + from_start(index, size);
    require(!__builtin_mul_overflow(choices, size, &choices));
  }

  Axes order;
  Sizes table(rank, 1);
  for (const auto& [follows, axis] : counted) table[follows] = x.size(order.emplace_back(axis));
  order.insert(order.end(), picked.begin(), picked.end());
  table.push_back(choices);
  for (const int axis : all_axes(x)) {
    if (std::ranges::count(indexed, axis) == 0) table.push_back(x.size(order.emplace_back(axis)));
  }
  Sizes spread = sizes;
  spread.resize(table.size(), 1);
  const bool are_adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  return {order, reshape(permute(x, order), table), reshape(ids, spread), rank, are_adjacent ? indexed.front() : 0};
}

// Of terms with the same id, PyTorch keeps any one. This keeps their mean.
Tensor scattered_into(Tensor x, int axis, Tensor ids, Tensor terms, bool adds) {
  const Tensor total = scatter_sum(to_kind_of(x, terms), axis, ids, x.size(axis));
  if (adds) return x + total;
  const Tensor count = scatter_sum(filled(*x.trace, ids.sizes(), 1, /*is_integer=*/false), axis, ids, x.size(axis));
  return where(less(0, count), to_kind_of(x, total / maximum(count, 1)), x);
}

Tensor put_at_indices(Args args) {
  const Tensor x = args.self();
  const Tensor values = args.tensor("values");
  const bool adds = args.flag("accumulate");
  const std::vector<std::string> names = tensors_read_by(args.call);
  const auto is_mask = [&](const std::string& name) {
    return args.graph.tensors.contains(name) && args.graph.tensors.at(name).is_boolean();
  };
  if (names.size() > 2 && std::any_of(names.begin() + 1, names.end() - 1, is_mask)) {
    const std::vector<std::optional<Tensor>> indices = args.optional_tensors("indices");
    const Tensor mask = indices.back().value_or(x);
    Sizes spread(indices.size() - 1, 1);
    spread.insert(spread.end(), mask.sizes().begin(), mask.sizes().end());
    require(names.size() == 3 && std::ssize(spread) + values.rank() <= x.rank(),
            "redco has it only with one mask, and values that it does not count");
    spread.resize(x.rank(), 1);
    return where(reshape(mask, spread), to_kind_of(x, adds ? x + values : values), x);
  }
  const Indexing indexing = arrange_indexing(args);
  const Sizes picked = gather(indexing.table, indexing.axis, indexing.ids).sizes();
  // The axes that the table lacks are all scattered at once.
  Axes order;
  Axes shared;
  for (int axis = 0; axis < std::ssize(picked); ++axis)
    (axis >= indexing.axis || indexing.table.size(axis) == 1 ? order : shared).push_back(axis);
  const int merged = indexing.axis + 1 - static_cast<int>(shared.size());
  const int axis = static_cast<int>(shared.size());
  order.insert(order.begin(), shared.begin(), shared.end());
  const auto in_line = [&](Tensor each) { return join_axes(permute(each, order), axis, merged); };
  const Tensor table = scattered_into(in_line(indexing.table), axis, in_line(indexing.ids),
                                      in_line(expand(indexing.as_picked(values), picked)), adds);
  Axes back(x.rank());
  for (int position = 0; position < x.rank(); ++position) back[indexing.order[position]] = position;
  return permute(reshape(table, permute(x, indexing.order).sizes()), back);
}

// PyTorch reads only as much of an operand as the index covers.
Tensor cut_to(Tensor x, Tensor ids, int kept_axis) {
  if (x.rank() == 0) return expand(x, ids.sizes());
  for (const int axis : all_axes(x)) x = axis == kept_axis ? x : slice(x, axis, 0, ids.size(axis));
  return x;
}

Tensor scattered(Args args, bool adds) {
  const Tensor ids = checked_ids(args, args.tensor("index"), args.self().size(args.axis()));
  const std::string reduction = args.text("reduce");
  require(reduction.empty() || reduction == "add" || (reduction == "sum" && args.flag("include_self", true)),
          "redco has it only for sums");
  require(with_size(ids.sizes(), args.axis(), 0) == with_size(args.self().sizes(), args.axis(), 0),
          "redco has it only with an index as wide as the tensor");
  return scattered_into(args.self(), args.axis(), ids, cut_to(args.tensor(args.has("src") ? "src" : "value"), ids, -1),
                        adds || !reduction.empty());
}

Tensor scattered_slices(Args args, Tensor terms, bool adds) {
  const Tensor x = args.self();
  const Tensor ids = along(args.tensor("index"), args.axis(), x.rank());
  return scattered_into(x, args.axis(), ids, expand(terms, with_size(x.sizes(), args.axis(), ids.size(args.axis()))),
                        adds);
}

Tensor looked_up(Args args) {
  const Tensor table = args.tensor("weight");
  return take(table, 0, checked_ids(args, args.tensor("indices"), table.size(0)), args.integer("padding_idx", -1));
}

Tensors bags_of(Args args) {
  const Tensor ids = args.tensor("indices");
  const Tensor offsets = args.tensor("offsets");
  const int64_t bags = args.result().sizes.empty() ? 1 : std::max<int64_t>(args.result().sizes[0], 1);
  const int64_t each = ids.size(0) / bags;
  require(offsets.id == (arange(args.trace, offsets.size(0)) * count_of(args.trace, each)).id,
          "redco has it only for bags of one size, given as a matrix; pad them with padding_idx");
  const Tensor rows = split_axis(looked_up(args), 0, {bags, each});
  const Tensor counts = not_equal(reshape(ids, {bags, each, 1}), args.integer("padding_idx", -1));
  const Tensor weighted =
      args.has("per_sample_weights") ? rows * reshape(args.tensor("per_sample_weights"), {bags, each, 1}) : rows;
  constexpr int kMean = 1;
  constexpr int kLargest = 2;
  if (args.integer("mode") == kLargest) return {where(amax(counts, {1}), amax(where(counts, rows, -HUGE_VAL), {1}), 0)};
  const Tensor total = sum(args.integer("padding_idx", -1) < 0 ? weighted : weighted * counts, {1});
  return {args.integer("mode") == kMean ? total / maximum(sum(counts, {1}), 1) : total};
}

Tensor rolled(Args args) {
  const Sizes shifts = args.integers("shifts");
  Tensor x = args.integers("dims").empty() ? along(args.self(), 0, 1) : args.self();
  const Sizes axes = args.integers("dims", Sizes(shifts.size(), 0));
  for (size_t index = 0; index < shifts.size(); ++index) {
    const int axis = x.axis(axes[index]);
    const Tensor place = arange(args.trace, x.size(axis)) - count_of(args.trace, shifts[index]);
    const Tensor size = count_of(args.trace, x.size(axis));
    x = take(x, axis, place - floor_divide(place, size) * size);
  }
  return x;
}

Tensor flipped(Args args) {
  Tensor x = args.self();
  for (const int axis : args.axes("dims")) x = slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
  return x;
}

Tensor padded(Args args) {
  const Sizes widths = args.integers(args.has("pad") ? "pad" : "padding");
  const std::string mode = args.text("mode", args.call.op.substr(0, args.call.op.find('_')));
  Tensor x = args.self();
  for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
    const int axis = x.axis(-1 - static_cast<int>(pair));
    const int64_t before = widths[2 * pair];
    const Tensor zero_padded = pad(x, axis, before, widths[2 * pair + 1], args.tensor("value", 0));
    const Tensor place = arange(args.trace, zero_padded.size(axis)) - before;
    const int64_t last = x.size(axis) - 1;
    if (mode.starts_with("reflect")) {
      x = take(x, axis, last - abs(last - abs(place)));
    } else if (mode.starts_with("replicat")) {
      x = take(x, axis, minimum(maximum(place, 0), last));
    } else {
      x = mode == "circular" ? take(x, axis, place - floor_divide(place, last + 1) * (last + 1)) : zero_padded;
    }
  }
  return x;
}

Tensor sliding_runs(Args args) {
  const int axis = args.axis("dimension");
  require(std::ssize(args.result().sizes) > axis);
  const Tensor starts = along(arange(args.trace, args.result().sizes[axis]), 0, 2) * args.integer("step");
  return move_axis(take(args.self(), axis, starts + arange(args.trace, args.integer("size"))), axis + 1, -1);
}

Tensor one_hot(Args args) {
  const Tensor ids = checked_ids(args, args.self(), args.integer("num_classes"));
  return equal(join_axes(ids, ids.rank(), 0), arange(args.trace, args.integer("num_classes")));
}

Tensor with_slice_from(Args args, const char* start, Tensor part) {
  const int64_t given = args.integer(start);
  const int64_t first = std::max<int64_t>(given < 0 ? given + args.self().size(args.axis()) : given, 0);
  return with_slice(args.self(), {args.axis(), first, args.integer("step", 1)}, part);
}

}  // namespace

AtenOps indexing_ops() {
  return {

      {"index _unsafe_index",
       [](Args a) {
         const Indexing at = arrange_indexing(a);
         return at.as_result(gather(at.table, at.axis, at.ids));
       }},
      {"index_put _unsafe_index_put", put_at_indices},
      {"index_select",
       [](Args a) { return take(a.self(), a.axis(), checked_ids(a, a.tensor("index"), a.self().size(a.axis()))); }},
      {"gather",
       [](Args a) {
         const Tensor ids = checked_ids(a, a.tensor("index"), a.self().size(a.axis()));
         return gather(cut_to(a.self(), ids, a.axis()), a.axis(), ids);
       }},
      {"take_along_dim", [](Args a) { return gather(a.self(), a.axis(), a.tensor("indices")); }},
      {"scatter scatter_reduce", [](Args a) { return scattered(a, /*adds=*/false); }},
      {"scatter_add", [](Args a) { return scattered(a, /*adds=*/true); }},
      {"index_add",
       [](Args a) { return scattered_slices(a, a.tensor("source") * a.tensor("alpha", 1), /*adds=*/true); }},
      {"index_copy", [](Args a) { return scattered_slices(a, a.tensor("source"), /*adds=*/false); }},
      {"index_fill", [](Args a) { return scattered_slices(a, a.tensor("value"), /*adds=*/false); }},
      {"slice_scatter", [](Args a) { return with_slice_from(a, "start", a.tensor("src")); }},
      {"select_scatter", [](Args a) { return with_slice_from(a, "index", join_axes(a.tensor("src"), a.axis(), 0)); }},
      {"embedding",
       [](Args a) {
         require(!a.flag("scale_grad_by_freq"), "redco does not have scale_grad_by_freq");
         return looked_up(a);
       }},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", bags_of},
      {"one_hot", one_hot},
      {"roll", rolled},
      {"flip", flipped},
      {"unfold", sliding_runs},
      {"pad constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d", padded},
  };
}

}  // namespace redco::pt2
