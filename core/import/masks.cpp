#include "core/import/masks.h"

#include <algorithm>
#include <cmath>

#include "core/import/fold.h"
#include "core/import/patterns.h"

namespace redco::pt2 {
namespace {

// The distances, from a key on to the query, at which it is seen.
struct Band {
  int64_t least = -kLargestSize;
  int64_t most = kLargestSize;
};

// The first of constant integers that rise by one along that axis of a mask.
std::optional<int64_t> start_of_count(Tensor x, int axis) {
  if (!x.is<Literal>() || !x.is_integer() || product_of(x.sizes()) != x.size(axis)) return std::nullopt;
  const Words& words = x.op<Literal>().words;
  const bool rises =
      std::ranges::adjacent_find(words, [](uint32_t a, uint32_t b) { return b != a + 1; }) == words.end();
  return rises ? std::optional<int64_t>(static_cast<int32_t>(words[0])) : std::nullopt;
}

// By how much the term exceeds sign * (query - key), if that is all that it is.
std::optional<int64_t> offset_from_distance(Tensor a, Tensor b, int sign) {
  const std::optional<int64_t> first = start_of_count(a, sign > 0 ? 2 : 3);
  const std::optional<int64_t> second = start_of_count(b, sign > 0 ? 3 : 2);
  if (first && second) return *first - *second;
  for (const auto& [term, other, own] : {std::tuple(a, b, 1), {b, a, -1}}) {
    const Tensors parts = operands_of(term, Code::subtract);
    const std::optional<double> bound = constant_in(other);
    if (parts.empty() || !bound || !other.is_integer()) continue;
    if (const auto inner = offset_from_distance(parts[0], parts[1], sign * own))
      return own * (*inner - static_cast<int64_t>(*bound));
  }
  return std::nullopt;
}

std::optional<Band> band_of_comparison(Tensor term) {
  for (const Code code : {Code::less, Code::less_equal}) {
    const Tensors sides = operands_of(term, code);
    if (sides.empty()) continue;
    const int64_t slack = code == Code::less ? 1 : 0;
    if (const auto offset = offset_from_distance(sides[0], sides[1], 1)) return Band{.most = -*offset - slack};
    if (const auto offset = offset_from_distance(sides[0], sides[1], -1)) return Band{.least = *offset + slack};
  }
  return std::nullopt;
}

std::optional<Band> band_of_literal(Tensor term, const Sizes& sizes) {
  if (term.size(0) != 1 || term.size(1) != 1) return std::nullopt;
  const std::optional<Words> words = words_in(expand(term, {1, 1, sizes[2], sizes[3]}));
  if (!words) return std::nullopt;
  const auto distance_at = [&](int64_t at) { return at / sizes[3] - at % sizes[3]; };
  const auto is_seen = [&](int64_t at) { return term.is_integer() == ((*words)[at] != 0); };
  Band band{kLargestSize, -kLargestSize};
  for (int64_t at = 0; at < std::ssize(*words); ++at) {
    if (is_seen(at)) band = {std::min(band.least, distance_at(at)), std::max(band.most, distance_at(at))};
  }
  for (int64_t at = 0; at < std::ssize(*words); ++at) {
    const bool is_hidden = term.is_integer() || number_in((*words)[at], /*is_integer=*/false) < -0x1p100;
    if (!is_seen(at) && (!is_hidden || (distance_at(at) >= band.least && distance_at(at) <= band.most)))
      return std::nullopt;
  }
  return band;
}

// The column, if the term says where that is not zero.
std::optional<Tensor> padding_in(Tensor term, const Sizes& sizes) {
  if (term.sizes() != Sizes{kRows, 1, 1, sizes[3]}) return std::nullopt;
  for (bool is_negated = false;;) {
    const Tensors sides = operands_of(term, Code::equal);
    if (term.is<Column>()) return is_negated ? std::nullopt : std::optional(reshape(term, {kRows, sizes[3]}));
    if (!term.is<Reshaped>() && (sides.empty() || constant_in(sides[1]) != 0)) return std::nullopt;
    is_negated = is_negated != !sides.empty();
    term = term.input(0);
  }
}

// The condition that a term merely restates, as x != 0 and where(x, 0, -inf) do, or else the term.
Tensor condition_in(Tensor term) {
  const auto is_zero_test = [](Tensor x) {
    return !operands_of(x, Code::equal).empty() && constant_in(x.input(1)) == 0;
  };
  if (is_zero_test(term) && is_zero_test(term.input(0))) return term.input(0).input(0);
  const Tensors choice = operands_of(term, Code::where);
  const bool restates = !choice.empty() && constant_in(choice[1]) == (term.is_integer() ? 1 : 0) &&
                        constant_in(choice[2]) == (term.is_integer() ? 0 : -HUGE_VAL);
  return restates ? choice[0] : term;
}

// The same value, with the axes of size 1 that a reshape added in front pushed down to its sources.
Tensor with_rank_throughout(Tensor x, int depth = 0) {
  constexpr int kMostDepth = 8;
  if (x.is<Reshaped>() && x.input(0).rank() < 4 && with_rank(x.input(0), 4).id == with_rank(x, 4).id) x = x.input(0);
  if (!x.is<Mapped>() || depth == kMostDepth) return with_rank(x, 4);
  Tensors operands;
  for (size_t index = 0; index < x.step().inputs.size(); ++index)
    operands.push_back(with_rank_throughout(x.input(index), depth + 1));
  return map(x.op<Mapped>().code, operands);
}

}  // namespace

std::optional<MaskParts> analyze_mask(Tensor mask) {
  constexpr int kMostTerms = 64;
  const Sizes& sizes = mask.sizes();
  Band band;
  MaskParts parts;
  Tensors terms{with_rank_throughout(compact(mask))};
  for (int seen = 0; !terms.empty(); ++seen) {
    const Tensor term = terms.back();
    terms.pop_back();
    const Tensors factors = term.is_integer() ? operands_of(term, Code::multiply) : Tensors{};
    const std::optional<Band> own = term.is<Literal>() ? band_of_literal(term, sizes) : band_of_comparison(term);
    const std::optional<Tensor> padding = term.is_integer() && !parts.padding ? padding_in(term, sizes) : std::nullopt;
    if (own) {
      band = {std::max(band.least, own->least), std::min(band.most, own->most)};
    } else if (padding) {
      parts.padding = padding;
    } else if (seen < kMostTerms && !factors.empty()) {
      terms.insert(terms.end(), factors.begin(), factors.end());
    } else if (const Tensor inner = condition_in(term); inner.id != term.id && inner.is_integer()) {
      terms.push_back(inner);
    } else {
      return std::nullopt;
    }
  }
  const bool sees_all_before = band.most >= sizes[2] - 1;
  const bool sees_all_after = band.least <= 1 - sizes[3];
  if (sees_all_before && sees_all_after) return parts;
  if (band.most < 0 || (band.least != 0 && band.least != -band.most)) return std::nullopt;
  parts.band = {.causal = band.least == 0, .window = sees_all_before && band.least == 0 ? 0 : band.most + 1};
  return parts;
}

}  // namespace redco::pt2
