#include "core/import/trace.h"

#include <algorithm>
#include <numeric>

#include "core/base/hash.h"
#include "core/base/serialize.h"
#include "core/import/fold.h"
#include "core/import/program.h"
#include "core/import/tensor.h"

namespace redco::pt2 {
namespace {

constexpr int64_t kMostLiteralWords = int64_t{1} << 28;

std::optional<Tensor> simpler_reshape(Tensor x, const Sizes& sizes) {
  if (x.is<Reshaped>()) return reshape(x.input(0), sizes);
  if (!x.is<Expanded>()) return std::nullopt;
  const Sizes& held = x.input(0).sizes();
  Sizes compact = sizes;
  for (const AxisRuns& run : match_axes(x.sizes(), sizes)) {
    const auto within = [&](const Sizes& all) {
      return product_of({all.begin() + run.from_begin, all.begin() + run.from_end});
    };
    if (within(held) == within(x.sizes())) continue;
    if (within(held) != 1) return std::nullopt;
    std::fill(compact.begin() + run.to_begin, compact.begin() + run.to_end, 1);
  }
  return expand(reshape(x.input(0), compact), sizes);
}

std::optional<Tensor> simpler_permutation(Tensor x, std::vector<int> order, const Sizes& sizes) {
  std::vector<int> moved = order;
  std::erase_if(moved, [&](int axis) { return x.size(axis) == 1; });
  if (std::ranges::is_sorted(moved)) return reshape(x, sizes);
  if (x.is<Expanded>()) return expand(permute(x.input(0), order), sizes);
  if (!x.is<Permuted>()) return std::nullopt;
  for (int& axis : order) axis = x.op<Permuted>().order[axis];
  return permute(x.input(0), order);
}

std::optional<Tensor> simpler_slice(Tensor x, const Sliced& op, const Sizes& sizes) {
  const int64_t size = sizes[op.axis];
  if (op.start == 0 && op.stride == 1 && sizes == x.sizes()) return x;
  const bool is_inside = lies_inside(op, size, x.size(op.axis));
  if (compact(x).size(op.axis) == 1 && is_inside) return expand(compact(x), sizes);
  if (x.size(op.axis) == 1)
    return expand(where(equal(positions(x, op.axis, size) * op.stride + op.start, 0), x, 0), sizes);
  if (!is_inside || !x.is<Sliced>() || x.op<Sliced>().axis != op.axis) return std::nullopt;
  const Sliced& first = x.op<Sliced>();
  return slice(x.input(0), op.axis, first.start + op.start * first.stride, size, op.stride * first.stride);
}

std::optional<Tensor> simpler_map(Code code, const Tensors& operands) {
  if (const std::optional<double> condition = constant_in(operands[0]); condition && code == Code::where)
    return operands[*condition != 0 ? 1 : 2];
  const bool adds = code == Code::add || code == Code::subtract;
  if (!adds && code != Code::multiply && code != Code::divide) return std::nullopt;
  if (constant_in(operands[1]) == (adds ? 0 : 1)) return operands[0];
  if (constant_in(operands[0]) == (adds ? 0 : 1) && (code == Code::add || code == Code::multiply)) return operands[1];
  return std::nullopt;
}

// For an op that treats each index of the other axes alike: the axis along which it works, -1 for none, or -2 for any
// other op.
int working_axis(const Step& step) {
  return std::visit(
      [&]<typename T>(const T& op) {
        if constexpr (requires { op.axis; } && !std::is_same_v<T, Rotated> && !std::is_same_v<T, Scattered>)
          return op.axis;
        return std::is_same_v<T, Mapped> || std::is_same_v<T, Reduced> || std::is_same_v<T, Detached> ? -1 : -2;
      },
      step.op);
}

// Along an axis on which all its operands repeat, an op is done once.
std::optional<Tensor> done_once(Trace& trace, Step step, Tensors operands) {
  const int working = working_axis(step);
  if (working == -2) return std::nullopt;
  const Sizes sizes = step.sizes;
  std::vector<Sizes> needed;
  for (const Tensor operand : operands) needed.push_back(operand.sizes());
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (axis == working || (step.as<Reduced>() != nullptr && sizes[axis] == 1)) continue;
    const bool repeats = std::ranges::all_of(operands, [&](Tensor each) { return compact(each).size(axis) == 1; });
    if (repeats) step.sizes[axis] = 1;
    for (size_t index = 0; index < operands.size(); ++index)
      needed[index][axis] = step.as<Joined>() != nullptr ? step.sizes[axis] : compact(operands[index]).size(axis);
  }
  const std::vector<int> before = step.inputs;
  for (size_t index = 0; index < operands.size(); ++index)
    step.inputs[index] = expand(compact(operands[index]), needed[index]).id;
  if (step.inputs == before && step.sizes == sizes) return std::nullopt;
  return expand({trace, trace.add(std::move(step))}, sizes);
}

std::optional<Tensor> simpler_form(Trace& trace, const Step& step, const Tensors& operands) {
  if (operands.empty() || step.as<Failed>() != nullptr) return std::nullopt;
  const Tensor x = operands[0];
  if ((step.as<Reshaped>() != nullptr || step.as<Expanded>() != nullptr) && x.sizes() == step.sizes) return x;
  if (step.as<Expanded>() != nullptr)
    return x.is<Expanded>() ? std::optional(expand(x.input(0), step.sizes)) : std::nullopt;
  if (product_of(step.sizes) == 0) return filled(trace, step.sizes, 0, step.is_integer);
  std::optional<Tensor> simpler;
  if (step.as<Reshaped>() != nullptr) simpler = simpler_reshape(x, step.sizes);
  if (const auto* op = step.as<Permuted>()) simpler = simpler_permutation(x, op->order, step.sizes);
  if (const auto* op = step.as<Sliced>()) simpler = simpler_slice(x, *op, step.sizes);
  if (const auto* op = step.as<Mapped>()) simpler = simpler_map(op->code, operands);
  if (step.as<Detached>() != nullptr && (x.is_integer() || x.is<Literal>() || x.is<Detached>())) simpler = x;
  return simpler ? expand(*simpler, step.sizes) : done_once(trace, step, operands);
}

}  // namespace

int Trace::add(Step step) {
  require(step.sizes.size() <= kMostRank + 4 && std::ranges::count_if(step.sizes, counts_rows) <= 2,
          "it makes a tensor with too many dimensions");
  double elements = 1;
  for (const int64_t size : step.sizes) {
    require(size >= 0);
    elements *= static_cast<double>(std::max<int64_t>(size_for_rows(size, 1), 1));
  }
  require(elements < 0x1p40, "it makes a tensor with over 2^40 elements for each row");

  Tensors operands;
  for (const int input : step.inputs) operands.emplace_back(*this, input);
  if (const std::optional<Tensor> simpler = simpler_form(*this, step, operands)) return simpler->id;
  if (std::optional<Words> words = fold(step, operands))
    step = {Literal{*std::move(words)}, step.sizes, {}, step.is_integer};
  if (const Sizes sizes = step.sizes; step.as<Literal>() != nullptr && drop_repeats(step))
    return expand({*this, keep(std::move(step))}, sizes).id;
  return keep(std::move(step));
}

int Trace::keep(Step step) {
  step.block = 0;
  const std::string bytes = serialize(step);
  const auto [place, is_new] = known_.try_emplace({hash_bytes(bytes), hash_bytes(bytes, 1)}, std::ssize(steps));
  if (is_new) {
    literal_words_ += step.as<Literal>() == nullptr ? 0 : std::ssize(step.as<Literal>()->words);
    steps.emplace_back(std::move(step)).block = block;
  }
  require(literal_words_ <= kMostLiteralWords, "the graph's constants take over 1 GiB; make the large ones buffers");
  return place->second;
}

void Trace::prune() {
  std::vector<int> roots;
  for (const auto& [name, id] : outputs) roots.push_back(id);
  for (const auto& [weight, id] : assignments) roots.push_back(id);
  const std::vector<bool> is_needed = find_needed(*this, roots);
  std::vector<int> renumbered(steps.size());
  std::deque<Step> kept;
  for (size_t id = 0; id < steps.size(); ++id) {
    if (!is_needed[id]) continue;
    renumbered[id] = static_cast<int>(kept.size());
    for (int& input : kept.emplace_back(std::move(steps[id])).inputs) input = renumbered[input];
  }
  steps = std::move(kept);
  for (auto& [name, id] : outputs) id = renumbered[id];
  for (auto& [weight, id] : assignments) id = renumbered[id];
  index_uses.clear();
  known_.clear();
}

std::vector<bool> find_needed(const Trace& trace, const std::vector<int>& roots) {
  std::vector<bool> is_needed(trace.steps.size());
  for (const int root : roots) is_needed[root] = true;
  for (size_t id = trace.steps.size(); id-- > 0;) {
    for (const int input : trace.steps[id].inputs) is_needed[input] = is_needed[input] || is_needed[id];
  }
  return is_needed;
}

}  // namespace redco::pt2
