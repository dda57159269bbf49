#include "core/tasks/packing.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace redco {
namespace {

// What a row of the batch holds so far.
struct RowLoad {
  RowPlace next;
  int64_t head_tokens = 0;
  double squares = 0;

  RowLoad with(const RowSize& size) const {
    return {{next.row,
             {next.offsets[0] + size.tokens, next.offsets[1] + size.target_tokens},
             next.examples_before + size.examples},
            head_tokens + size.head_tokens,
            squares + size.squares};
  }

  BatchShape needed() const {
    return {.rows = next.row + 1,
            .length = next.offsets[0],
            .packed = next.examples_before > 1,
            .target_length = next.offsets[1],
            .picks = head_tokens,
            .examples = next.examples_before};
  }
};

BatchShape needed_by(std::span<const RowLoad> loads) {
  BatchShape all{.rows = std::ssize(loads), .length = 1, .picks = 1, .examples = 1};
  double squares = 0;
  for (const RowLoad& load : loads) {
    const BatchShape one = load.needed();
    for (const auto size : {&BatchShape::length, &BatchShape::target_length, &BatchShape::picks, &BatchShape::examples})
      all.*size = std::max(all.*size, one.*size);
    all.packed = all.packed || one.packed;
    squares = std::max(squares, load.squares);
  }
  all.usual_example = std::max<int64_t>(1, static_cast<int64_t>(squares) / all.length);
  return all;
}

double tokens_of(const RowSize& size) { return size.tokens + size.target_tokens; }
double attention_of(const RowSize& size) { return size.squares; }

// The heaviest goes first, and each to the lightest row that has room for it: Graham's rule.
std::optional<Packing> balance_rows(std::span<const RowSize> sizes, int64_t rows, double (*weight_of)(const RowSize&),
                                    const BatchShape* room) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t index) { return weight_of(sizes[index]); });
  std::vector<RowLoad> loads;
  std::set<std::pair<double, int64_t>> by_weight;
  for (int64_t row = 0; row < rows; ++row) {
    loads.push_back({{row}});
    by_weight.emplace(0, row);
  }
  std::vector<RowPlace> places(sizes.size());
  for (const size_t index : order) {
    const auto lightest = std::ranges::find_if(by_weight, [&](const auto& entry) {
      return room == nullptr || has_room(*room, loads[entry.second].with(sizes[index]).needed());
    });
    if (lightest == by_weight.end()) return std::nullopt;
    const auto [weight, row] = by_weight.extract(lightest).value();
    by_weight.emplace(weight + weight_of(sizes[index]), row);
    places[index] = loads[row].next;
    loads[row] = loads[row].with(sizes[index]);
  }
  return Packing{std::move(places), needed_by(loads)};
}

}  // namespace

bool has_room(BatchShape shape, BatchShape needed) {
  return shape.rows >= needed.rows && shape.length >= needed.length && shape.target_length >= needed.target_length &&
         (shape.picks == 0 || shape.picks >= needed.picks) && shape.examples_in_row() >= needed.examples;
}

Packing one_in_each_row(std::span<const RowSize> sizes) {
  std::vector<RowPlace> places;
  std::vector<RowLoad> loads;
  for (const RowSize& size : sizes)
    loads.push_back(RowLoad{places.emplace_back(RowPlace{std::ssize(places)})}.with(size));
  return {std::move(places), needed_by(loads)};
}

Packing pack_evenly(std::span<const RowSize> sizes, int64_t rows) {
  return balance_rows(sizes, rows, tokens_of, nullptr).value_or(Packing{});
}

// Padding gives all rows the same products, so only their attention is left to balance. That can strand an example.
std::optional<Packing> pack_into(std::span<const RowSize> sizes, BatchShape shape) {
  Packing even = shape.packed ? pack_evenly(sizes, shape.rows) : one_in_each_row(sizes);
  if (!has_room(shape, even.needed)) return std::nullopt;
  if (!shape.packed) return even;
  return balance_rows(sizes, shape.rows, attention_of, &shape).value_or(std::move(even));
}

}  // namespace redco
