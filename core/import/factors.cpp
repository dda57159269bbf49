#include "core/import/factors.h"

#include <algorithm>
#include <utility>

#include "core/ir/ops/movement.h"

namespace redco::pt2 {
namespace {

Sizes sizes_of(const Factors& axis) {
  Sizes sizes;
  for (const Factor& factor : axis) sizes.push_back(factor.size);
  return sizes;
}

int64_t size_of(const Factors& axis) { return static_cast<int64_t>(product_of(sizes_of(axis))); }

std::set<int64_t> cuts_of(const Factors& axis) {
  std::set<int64_t> cuts;
  int64_t stride = 1;
  for (size_t index = axis.size(); index-- > 1;) cuts.insert(stride *= axis[index].size);
  return cuts;
}

// The same dimensions, with those of `run` side by side where its last one was.
Shape with_run_together(const Shape& shape, const Shape& run) {
  Shape result;
  for (const Dim& dim : shape) {
    if (dim == run.back()) result = concat(result, run);
    if (!has_dim(run, dim.name)) result.push_back(dim);
  }
  return result;
}

// Only these are worth keeping apart, since only they are ever split.
bool may_be_split(const Factor& factor) {
  return factor.weight >= 0 || factor.size == kRows || factor.role == kSequenceDim;
}

}  // namespace

Sizes sizes_between(const std::set<int64_t>& cuts, int64_t size) {
  Sizes sizes;
  for (const int64_t cut : Sizes(cuts.rbegin(), cuts.rend())) sizes.push_back(std::exchange(size, cut) / cut);
  sizes.push_back(size);
  std::erase(sizes, 1);
  return sizes;
}

bool suits_cuts(const std::set<int64_t>& cuts, int64_t stride) {
  return std::ranges::all_of(cuts, [&](int64_t cut) { return cut % stride == 0 || stride % cut == 0; });
}

Shape Factoring::shape_of(const std::vector<Factors>& axes) const {
  Shape shape;
  for (const Factors& axis : axes) {
    for (const Factor& factor : axis) shape.push_back(dim_of(factor));
  }
  return shape;
}

Symbol Factoring::free_name(Symbol role, const Shape& taken) const {
  const Symbol wanted = role == kBatchDim ? batch_name : role;
  Symbol name = wanted;
  for (int number = 2; has_dim(taken, name); ++number) name = Symbol(fmt::format("{}_{}", wanted.text(), number));
  return name;
}

Factors Factoring::fresh(int64_t size, Symbol role, Shape& taken) const {
  Factors axis;
  while (size != 1) {
    const int64_t own = size % kRows == 0 ? kRows : size;
    const Symbol own_role = own == kRows ? Symbol(kBatchDim) : role;
    taken.push_back(dim_of(axis.emplace_back(Factor{free_name(own_role, taken), own_role, own})));
    size /= own;
  }
  return axis;
}

std::vector<Factors> Factoring::fresh(const Sizes& sizes, Symbol role) const {
  Shape taken;
  std::vector<Factors> axes;
  for (const int64_t size : sizes) axes.push_back(fresh(size, role, taken));
  return axes;
}

void Factoring::wish(const Factors& axis, const std::set<int64_t>& cuts) {
  int64_t below = 1;
  for (auto factor = axis.rbegin(); factor != axis.rend(); below *= factor++->size) {
    for (const int64_t cut : cuts) {
      const bool is_inside =
          cut > below && cut % below == 0 && cut / below < factor->size && factor->size % (cut / below) == 0;
      if (factor->weight >= 0 && is_inside)
        wishes.push_back({factor->weight, factor->axis, factor->stride * (cut / below)});
    }
  }
}

Named Factoring::cut(Named x, size_t axis, const Sizes& sizes) {
  const Factors from = std::exchange(x.axes[axis], {});
  for (const AxisRuns& run : match_axes(sizes_of(from), sizes)) {
    const Factors old(from.begin() + run.from_begin, from.begin() + run.from_end);
    if (old.size() == 1 && run.to_end == run.to_begin + 1) {
      x.axes[axis].push_back(old[0]);
      continue;
    }
    Shape taken = x.value.shape();
    Factors made;
    int64_t stride = size_of(old);
    for (size_t index = run.to_begin; index < run.to_end; ++index) {
      const bool is_plain = old[0].role != kBatchDim && (old[0].role != kSequenceDim || run.to_end == run.to_begin + 1);
      const Symbol role = sizes[index] == kRows
                              ? Symbol(kBatchDim)
                              : (is_plain && !counts_rows(sizes[index]) ? old[0].role : Symbol("place"));
      stride /= sizes[index];
      made.push_back({free_name(role, taken), role, sizes[index], old.size() == 1 ? old[0].weight : -1, old[0].axis,
                      old[0].stride * stride});
      taken.push_back(dim_of(made.back()));
    }
    wish(old, cuts_of(made));
    const Shape before = shape_of({old});
    const Value together = broadcast(x.value, with_run_together(x.value.shape(), before));
    Shape shape = together.shape();
    const auto first = shape.begin() + find_dim(shape, before[0].name);
    const Shape after = shape_of({made});
    shape.insert(shape.erase(first, first + std::ssize(before)), after.begin(), after.end());
    x.value = redco::reshape(together, shape);
    x.axes[axis].insert(x.axes[axis].end(), made.begin(), made.end());
  }
  return x;
}

Named Factoring::joined(Named x, size_t axis) {
  const Sizes whole{size_of(x.axes[axis])};
  return x.axes[axis].size() < 2 ? x : cut(std::move(x), axis, whole);
}

Named Factoring::reshaped(Named x, const Sizes& sizes) {
  Sizes from;
  for (const Factors& axis : x.axes) from.push_back(size_of(axis));
  std::vector<Factors> axes(sizes.size());
  for (const AxisRuns& run : match_axes(from, sizes)) {
    Factors all;
    for (size_t index = run.from_begin; index < run.from_end; ++index)
      all.insert(all.end(), x.axes[index].begin(), x.axes[index].end());
    if (all.empty()) continue;
    std::set<int64_t> cuts;
    int64_t stride = 1;
    for (size_t index = run.to_end; index-- > run.to_begin + 1;) cuts.insert(stride *= sizes[index]);
    const std::set<int64_t> wanted = cuts;
    stride = 1;
    for (size_t index = all.size(); index-- > 1;) {
      stride *= all[index].size;
      if ((may_be_split(all[index]) || may_be_split(all[index - 1])) && suits_cuts(wanted, stride)) cuts.insert(stride);
    }
    const Named part = cut({x.value, {all}}, 0, sizes_between(cuts, size_of(all)));
    x.value = part.value;
    for (size_t index = run.to_begin, next = 0; index < run.to_end; ++index) {
      while (size_of(axes[index]) != sizes[index]) axes[index].push_back(part.axes[0].at(next++));
    }
  }
  return {x.value, std::move(axes)};
}

Named Factoring::renamed(const Named& x, std::vector<Factors> axes) {
  const Shape from = shape_of(x.axes);
  const Shape to = shape_of(axes);
  const int block = x.value.graph->site.block;
  const auto [known, is_new] = renamings_.try_emplace({x.value.id, block, to_string(from) + "/" + to_string(to)});
  if (is_new) {
    // Within one node, a name has one size, and the planner may change the batch's.
    const auto clashes = [&](const Dim& dim) {
      return has_dim(from, dim.name) && find_dim(from, dim.name) != find_dim(to, dim.name);
    };
    Shape passing = from;
    for (size_t index = 0; index < from.size() && std::ranges::any_of(to, clashes); ++index) {
      if (from[index] != to[index]) passing[index] = with_suffix({from[index]}, "'")[0];
    }
    known->second = rename(rename(x.value, from, passing), passing, to);
  }
  return {known->second, std::move(axes)};
}

Factoring::Labelled Factoring::align(std::vector<Named>& operands, const std::vector<std::string>& letters) {
  const auto for_each_axis = [&](const auto& visit) {
    for (size_t operand = 0; operand < operands.size(); ++operand) {
      for (size_t axis = 0; axis < letters[operand].size(); ++axis) {
        if (!operands[operand].axes[axis].empty()) visit(operands[operand], axis, letters[operand][axis]);
      }
    }
  };
  // A product must read its weight directly, or LoRA and mixed precision would not know it for one.
  Named* const fixed = !operands.empty() && operands[0].value.graph->state_of(
                                                operands[0].value.graph->producer(operands[0].value.id)) != nullptr
                           ? operands.data()
                           : nullptr;
  std::map<char, std::set<int64_t>> cuts;
  std::string order;
  for_each_axis([&](Named& x, size_t axis, char letter) {
    if (order.find(letter) == std::string::npos) order += letter;
    const size_t held = fixed == nullptr || &x == fixed ? std::string::npos : letters[0].find(letter);
    if (held != std::string::npos && !fixed->axes[held].empty()) return wish(fixed->axes[held], cuts_of(x.axes[axis]));
    for (const int64_t cut : cuts_of(x.axes[axis])) {
      if (suits_cuts(cuts[letter], cut)) cuts[letter].insert(cut);
    }
  });

  Labelled common;
  for_each_axis([&](Named& x, size_t axis, char letter) {
    x = cut(x, axis, sizes_between(cuts[letter], size_of(x.axes[axis])));
    Factors& all = common.try_emplace(letter, x.axes[axis]).first->second;
    for (size_t index = 0; index < all.size(); ++index) {
      const Factor& own = x.axes[axis][index];
      if (own.role == kSequenceDim && fixed == nullptr) all[index].role = own.role;
      if (all[index].weight < 0)
        all[index] = {all[index].name, all[index].role, own.size, own.weight, own.axis, own.stride};
    }
  });

  // The passes know two dimensions by name, so those choose first. The others keep theirs if they can.
  Shape taken;
  const auto is_known = [](const Factor& factor) { return factor.role == kBatchDim || factor.role == kSequenceDim; };
  for (const bool are_known : {true, false}) {
    for (const char letter : order) {
      for (Factor& factor : common[letter]) {
        if (is_known(factor) != are_known) continue;
        if (are_known || has_dim(taken, factor.name)) factor.name = free_name(factor.role, taken);
        taken.push_back(dim_of(factor));
      }
    }
  }
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    std::vector<Factors> axes = operands[operand].axes;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (!axes[axis].empty()) axes[axis] = common[letters[operand][axis]];
    }
    operands[operand] = renamed(operands[operand], std::move(axes));
  }
  return common;
}

}  // namespace redco::pt2
