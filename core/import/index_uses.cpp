#include "core/import/index_uses.h"

#include <algorithm>
#include <numeric>

#include "core/import/fold.h"

namespace redco::pt2 {
namespace {

Sizes for_one_row(Sizes sizes) {
  for (int64_t& size : sizes) size = std::max<int64_t>(size_for_rows(size, 1), 0);
  return sizes;
}

// The operand whose elements a step only moves or pads, or -1.
int moved_operand(const Trace& trace, const Step& step) {
  if (const auto* op = step.as<Sliced>())
    return counts_rows(op->start) || counts_rows(step.sizes[op->axis]) ? -1 : step.inputs[0];
  if (step.is_view()) return step.inputs[0];
  const bool pads =
      step.as<Mapped>() != nullptr && step.as<Mapped>()->code == Code::where &&
      trace.steps[step.inputs[0]].as<Literal>() != nullptr && trace.steps[step.inputs[1]].as<Sliced>() != nullptr &&
      trace.steps[step.inputs[1]].sizes == step.sizes && trace.steps[step.inputs[2]].as<Literal>() != nullptr;
  return pads ? step.inputs[1] : -1;
}

}  // namespace

void note_index_uses(const Trace& trace, std::span<DenseField> columns) {
  constexpr int64_t kMostElements = int64_t{1} << 24;
  for (const IndexUse& use : trace.index_uses) {
    std::vector<int> way{use.step};
    for (int next = 0; (next = moved_operand(trace, trace.steps[way.back()])) >= 0;) way.push_back(next);
    const auto* column = trace.steps[way.back()].as<Column>();
    const auto is_large = [&](int id) { return product_of(for_one_row(trace.steps[id].sizes)) > kMostElements; };
    if (column == nullptr || counts_rows(use.count) || std::ranges::any_of(way, is_large)) continue;
    DenseField& field = columns[column->index];
    field.is_padding_mask |= use.is_mask;
    if (use.is_mask) continue;

    // The same views of a row whose elements count from 1 show which of them arrive.
    Words numbers(field.width());
    std::iota(numbers.begin(), numbers.end(), 1);
    for (size_t index = way.size() - 1; index-- > 0;) {
      Step view = trace.steps[way[index]];
      view.sizes = for_one_row(view.sizes);
      if (view.is_view()) numbers = view_words(view, for_one_row(trace.steps[way[index + 1]].sizes), numbers);
    }
    std::erase(numbers, 0);
    std::ranges::sort(numbers);
    IdRange range{{numbers.begin(), std::unique(numbers.begin(), numbers.end())}, use.count, use.ignored};
    for (int32_t& element : range.elements) --element;
    const auto is_same = [&](const IdRange& other) {
      return std::tie(other.elements, other.count, other.ignored) ==
             std::tie(range.elements, range.count, range.ignored);
    };
    if (std::ranges::none_of(field.ranges, is_same)) field.ranges.push_back(std::move(range));
  }
}

}  // namespace redco::pt2
