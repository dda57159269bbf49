#include "core/tasks/metrics.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "core/base/error.h"
#include "core/text/unicode.h"

namespace redco {
namespace {

double f_measure(int64_t matches, int64_t predicted_and_true) {
  return matches == 0 ? 0 : 2 * static_cast<double>(matches) / static_cast<double>(predicted_and_true);
}

template <typename List>
double subsequence_f_measure(const List& a, const List& b) {
  // longest[j] is for the part of `a` so far and the first j of `b`.
  std::vector<int64_t> longest(b.size() + 1);
  for (const auto& element : a) {
    int64_t diagonal = 0;
    for (size_t j = 1; j <= b.size(); ++j) {
      const int64_t above = longest[j];
      longest[j] = element == b[j - 1] ? diagonal + 1 : std::max(above, longest[j - 1]);
      diagonal = above;
    }
  }
  return f_measure(longest.back(), std::ssize(a) + std::ssize(b));
}

std::vector<double> ranks_of(std::span<const double> values) {
  std::vector<double> sorted(values.begin(), values.end());
  std::erase_if(sorted, [](double value) { return std::isnan(value); });
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double value : values) {
    const auto [first, end] = std::equal_range(sorted.begin(), sorted.end(), value);
    ranks.push_back(std::isnan(value) ? value
                                      : static_cast<double>((first - sorted.begin()) + (end - sorted.begin())) / 2);
  }
  return ranks;
}

// A letter, a mark or a number.
bool is_in_words(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

// Kana and ideographs, which are written without spaces.
bool stands_alone(char32_t code) {
  return (code >= 0x3040 && code <= 0x30ff) || (code >= 0x3400 && code <= 0x9fff) ||
         (code >= 0x20000 && code <= 0x3ffff);
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  bool is_open = false;
  for_each_character(lower_characters(text), [&](char32_t code, std::string_view bytes) {
    if (is_in_words(code)) {
      if (!is_open || stands_alone(code)) words.emplace_back();
      words.back() += bytes;
    }
    is_open = is_in_words(code) && !stands_alone(code);
  });
  return words;
}

}  // namespace

double pearson(std::span<const double> a, std::span<const double> b) {
  const auto count = static_cast<double>(a.size());
  const auto covariance = [&](std::span<const double> x, std::span<const double> y) {
    const double mean_x = std::reduce(x.begin(), x.end()) / count;
    const double mean_y = std::reduce(y.begin(), y.end()) / count;
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0, std::plus{},
                              [&](double u, double v) { return (u - mean_x) * (v - mean_y); });
  };
  return covariance(a, b) / std::sqrt(covariance(a, a) * covariance(b, b));
}

double spearman(std::span<const double> a, std::span<const double> b) { return pearson(ranks_of(a), ranks_of(b)); }

double accuracy(std::span<const int32_t> predicted, std::span<const int32_t> truth) {
  ensure(predicted.size() == truth.size(), "{} predictions of {} labels", predicted.size(), truth.size());
  const double right =
      std::transform_reduce(predicted.begin(), predicted.end(), truth.begin(), 0.0, std::plus{}, std::equal_to{});
  return right / static_cast<double>(truth.size());
}

double macro_f1(std::span<const int32_t> predicted, std::span<const int32_t> truth) {
  ensure(predicted.size() == truth.size(), "{} predictions of {} labels", predicted.size(), truth.size());
  struct Counts {
    int64_t matches = 0, predicted_and_true = 0;
  };
  std::map<int32_t, Counts> classes;
  for (size_t i = 0; i < truth.size(); ++i) {
    ++classes[predicted[i]].predicted_and_true;
    ++classes[truth[i]].predicted_and_true;
    if (predicted[i] == truth[i]) ++classes[truth[i]].matches;
  }
  double sum = 0;
  for (const auto& [label, counts] : classes) sum += f_measure(counts.matches, counts.predicted_and_true);
  return classes.empty() ? 0 : sum / static_cast<double>(classes.size());
}

double rouge_l(std::string_view predicted, std::string_view reference) {
  return subsequence_f_measure(words_of(predicted), words_of(reference));
}

double rouge_l(std::span<const int32_t> predicted, std::span<const int32_t> reference) {
  return subsequence_f_measure(predicted, reference);
}

}  // namespace redco
