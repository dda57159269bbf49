#include "core/import/sizes.h"

#include <algorithm>
#include <charconv>

#include "core/base/text.h"

namespace redco::pt2 {
namespace {

std::optional<int64_t> combine_sizes(std::string_view function, int64_t a, int64_t b) {
  const bool can_divide = a >= 0 && b > 0 && (!(counts_rows(a) || counts_rows(b)) || a % b == 0);
  Wide result = 0;
  if (function == "Add") {
    result = Wide{a} + b;
  } else if (function == "Mul") {
    result = Wide{a} * b;
  } else if ((function == "Pow" || function == "PowByNatural") && b == 2) {
    result = Wide{a} * a;
  } else if (function == "Max" || function == "Min") {
    // A batch has at least one row, and fewer than the largest integer.
    const int64_t fixed = counts_rows(a) ? b : a;
    if (counts_rows(a) != counts_rows(b) && fixed > 1) return std::nullopt;
    result = function == "Max" ? std::max(a, b) : std::min(a, b);
  } else if (can_divide && (function == "FloorDiv" || function == "CleanDiv")) {
    result = a / b;
  } else if (can_divide && (function == "Mod" || function == "PythonMod")) {
    result = a % b;
  } else {
    return std::nullopt;
  }
  return result > INT64_MIN && result <= INT64_MAX ? std::optional(static_cast<int64_t>(result)) : std::nullopt;
}

// Removes one term from the front of the text.
std::optional<int64_t> take_size(std::string_view& text, const SymbolValues& symbols, int depth) {
  constexpr int kMostDepth = 64;
  const size_t open = text.find('(');
  if (open == kNowhere || text.find(')') == kNowhere || depth > kMostDepth) return std::nullopt;
  const std::string_view function = trimmed(text.substr(0, open));
  if (function == "Symbol" || function == "Integer") {
    const auto symbol = symbols.find(symbol_in(trimmed(text)));
    int64_t number = 0;
    const bool is_number = std::from_chars(text.data() + open + 1, text.data() + text.size(), number).ec == std::errc();
    text.remove_prefix(text.find(')') + 1);
    if (symbol != symbols.end()) return symbol->second;
    return is_number && number > INT64_MIN ? std::optional(number) : std::nullopt;
  }
  text.remove_prefix(open + 1);
  std::optional<int64_t> result = take_size(text, symbols, depth + 1);
  if (!text.starts_with(',')) return std::nullopt;
  while (result && text.starts_with(',')) {
    text.remove_prefix(1);
    const std::optional<int64_t> next = take_size(text, symbols, depth + 1);
    result = next ? combine_sizes(function, *result, *next) : std::nullopt;
  }
  if (!text.starts_with(')')) return std::nullopt;
  text.remove_prefix(1);
  return result;
}

}  // namespace

int64_t size_for_rows(int64_t size, int64_t rows) {
  if (!counts_rows(size)) return size;
  const int64_t times = size / kRows + (counts_rows(size % kRows) ? (size > 0 ? 1 : -1) : 0);
  return size_for_rows(times, rows) * rows + static_cast<int64_t>(size - Wide{times} * kRows);
}

Wide product_of(const Sizes& sizes) {
  Wide product = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) return -1;
  }
  return product;
}

std::string describe_sizes(const Sizes& sizes) {
  std::vector<std::string> words;
  for (const int64_t size : sizes) {
    const std::string of_rows = size == kRows ? "batch" : std::to_string(size_for_rows(size, 1)) + " for each row";
    words.push_back(counts_rows(size) ? of_rows : std::to_string(size));
  }
  return "[" + join(words, ", ") + "]";
}

std::vector<AxisRuns> match_axes(const Sizes& from, const Sizes& to) {
  std::vector<AxisRuns> runs;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    AxisRuns run{.from_begin = i, .to_begin = j};
    if (i < from.size() && from[i] == 1) {
      ++i;
    } else if (j < to.size() && to[j] == 1) {
      ++j;
    } else {
      for (Wide a = from.at(i++), b = to.at(j++); a != b;) a < b ? a *= from.at(i++) : b *= to.at(j++);
    }
    run.from_end = i;
    run.to_end = j;
    runs.push_back(run);
  }
  return runs;
}

std::optional<int64_t> evaluate_size(std::string_view expression, const SymbolValues& symbols) {
  const std::optional<int64_t> size = take_size(expression, symbols, 0);
  return expression.empty() ? size : std::nullopt;
}

std::string_view symbol_in(std::string_view expression) {
  constexpr std::string_view kOpening = "Symbol('";
  if (!expression.starts_with(kOpening)) return {};
  return expression.substr(kOpening.size(), expression.find('\'', kOpening.size()) - kOpening.size());
}

}  // namespace redco::pt2
