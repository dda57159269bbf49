// The sizes of an exported graph, some of which depend on the number of rows in a batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace redco::pt2 {

// A prime that stands for the number of rows. So sizes are plain numbers, no reshape can cut the batch by accident, and
// a graph is imported once for batches of any size.
constexpr int64_t kRows = 2147483647;

// No size that is the same for all batches is larger.
constexpr int64_t kLargestSize = kRows / 2;

using Sizes = std::vector<int64_t>;
using Wide = __int128;  // holds a product of sizes

inline bool counts_rows(int64_t size) { return size > kLargestSize || size < -kLargestSize; }

// What a size comes to for a batch of so many rows.
int64_t size_for_rows(int64_t size, int64_t rows);

Wide product_of(const Sizes& sizes);

inline bool has_row_for_each_example(const Sizes& sizes) {
  return !sizes.empty() && sizes[0] == kRows && std::none_of(sizes.begin() + 1, sizes.end(), counts_rows) &&
         product_of(sizes) > 0;
}

// "[batch, 19, 48]"
std::string describe_sizes(const Sizes& sizes);

// Runs of axes, on the two sides of a reshape, that hold the same elements. Each ends where the next begins.
struct AxisRuns {
  size_t from_begin, from_end, to_begin, to_end;
};
std::vector<AxisRuns> match_axes(const Sizes& from, const Sizes& to);

using SymbolValues = std::map<std::string, int64_t, std::less<>>;

// Of a SymPy expression such as Mul(Integer(4), Symbol('s0')). Nothing if it has another symbol, or is no polynomial in
// the number of rows.
std::optional<int64_t> evaluate_size(std::string_view expression, const SymbolValues& symbols);

// Empty unless the expression is one symbol.
std::string_view symbol_in(std::string_view expression);

}  // namespace redco::pt2
