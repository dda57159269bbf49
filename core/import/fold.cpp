#include "core/import/fold.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/device/portable_kernels.h"

namespace redco::pt2 {
namespace {

constexpr int64_t kMostFoldedWords = int64_t{1} << 25;
constexpr int64_t kMostGrownIntegers = int64_t{1} << 16;

// It repeats along the axes of size 1.
size_t offset_at(const Sizes& sizes, const Sizes& index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    offset = offset * sizes[axis] + (sizes[axis] == 1 ? 0 : index[axis]);
  return offset;
}

template <typename Element>
Words tabulate(const Sizes& sizes, const Element& element) {
  Words words(static_cast<size_t>(product_of(sizes)));
  Sizes index(sizes.size());
  for (uint32_t& word : words) {
    word = element(index);
    for (size_t axis = sizes.size(); axis-- > 0 && ++index[axis] == sizes[axis];) index[axis] = 0;
  }
  return words;
}

// With `position` in the place of the index along one axis.
uint32_t word_along(const Sizes& sizes, const Words& words, Sizes& index, int axis, int64_t position) {
  if (position < 0 || position >= sizes[axis]) return 0;
  const int64_t own = std::exchange(index[axis], position);
  const uint32_t word = words[offset_at(sizes, index)];
  index[axis] = own;
  return word;
}

}  // namespace

Words view_words(const Step& view, const Sizes& sizes, const Words& words) {
  if (view.as<Reshaped>() != nullptr) return words;
  const auto* sliced = view.as<Sliced>();
  const auto* permuted = view.as<Permuted>();
  Sizes source(sizes.size());
  return tabulate(view.sizes, [&](Sizes& index) {
    if (sliced != nullptr)
      return word_along(sizes, words, index, sliced->axis, sliced->start + index[sliced->axis] * sliced->stride);
    for (size_t axis = 0; axis < index.size(); ++axis)
      source[permuted == nullptr ? axis : permuted->order[axis]] = index[axis];
    return words[offset_at(sizes, source)];
  });
}

std::optional<Words> fold(const Step& step, const Tensors& operands) {
  const auto is_literal = [](Tensor each) { return compact(each).is<Literal>(); };
  if (operands.empty() || step.as<Expanded>() != nullptr || !std::ranges::all_of(operands, is_literal))
    return std::nullopt;
  const Wide count = product_of(step.sizes);
  Wide largest = 0;
  for (const Tensor operand : operands) largest = std::max(largest, product_of(operand.sizes()));
  if (std::max(count, largest) > kMostFoldedWords ||
      (step.is_integer && count > std::max<Wide>(2 * largest, kMostGrownIntegers)))
    return std::nullopt;

  std::vector<Words> given;
  for (const Tensor operand : operands) given.push_back(words_in(operand).value_or(Words{}));
  const Sizes& sizes = operands[0].sizes();
  const auto operand_at = [&](size_t position, const Sizes& index) {
    return position < given.size() ? given[position][offset_at(operands[position].sizes(), index)] : 0;
  };
  if (step.is_view()) return view_words(step, sizes, given[0]);
  if (const auto* op = step.as<Mapped>()) {
    const ScalarStep scalar{op->code, operands.back().is_integer()};
    return tabulate(step.sizes, [&](const Sizes& at) {
      return apply_step(scalar, operand_at(0, at), operand_at(1, at), operand_at(2, at));
    });
  }
  if (const auto* op = step.as<Gathered>()) {
    return tabulate(step.sizes, [&](Sizes& at) {
      return word_along(sizes, given[0], at, op->axis, static_cast<int32_t>(operand_at(1, at)));
    });
  }
  if (const auto* op = step.as<Joined>()) {
    const int64_t each = sizes[op->axis];
    return tabulate(step.sizes, [&](Sizes& at) {
      return word_along(sizes, given[at[op->axis] / each], at, op->axis, at[op->axis] % each);
    });
  }
  if (const auto* op = step.as<Cumulated>()) {
    Words& sums = given[0];
    return tabulate(step.sizes, [&](Sizes& at) {
      uint32_t& own = sums[offset_at(sizes, at)];
      return own = apply_step({Code::add, step.is_integer}, own,
                              word_along(sizes, sums, at, op->axis, at[op->axis] - 1), 0);
    });
  }
  return std::nullopt;
}

bool drop_repeats(Step& literal) {
  const Sizes before = literal.sizes;
  Words& words = std::get<Literal>(literal.op).words;
  size_t inner = words.size();
  for (int axis = 0; axis < std::ssize(before) && !words.empty(); ++axis) {
    const size_t period = std::exchange(inner, inner / before[axis]);
    bool repeats = before[axis] > 1;
    for (size_t at = 0; repeats && at < words.size(); ++at)
      repeats = at % period < inner || words[at] == words[at - inner];
    if (!repeats) continue;
    const Sizes sizes = literal.sizes;
    literal.sizes[axis] = 1;
    words = view_words({Sliced{axis}, literal.sizes}, sizes, words);
  }
  return literal.sizes != before;
}

std::optional<Words> words_in(Tensor x) {
  if (x.is<Literal>()) return x.op<Literal>().words;
  if (!compact(x).is<Literal>() || product_of(x.sizes()) > kMostFoldedWords) return std::nullopt;
  return view_words(x.step(), compact(x).sizes(), compact(x).op<Literal>().words);
}

double number_in(uint32_t word, bool is_integer) {
  return is_integer ? static_cast<double>(static_cast<int32_t>(word)) : std::bit_cast<float>(word);
}

}  // namespace redco::pt2
