// Measures of predictions against the truth, from 0 to 1.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace redco {

// Each with its name in metrics.jsonl.
using Measures = std::vector<std::pair<std::string, double>>;

// Correlations. In the second, equal values share their mean rank.
double pearson(std::span<const double> a, std::span<const double> b);
double spearman(std::span<const double> a, std::span<const double> b);

// The share of the predictions that are right.
double accuracy(std::span<const int32_t> predicted, std::span<const int32_t> truth);

// The mean F1 of the classes that stand in either list, as scikit-learn has it. It is 0 for empty lists.
double macro_f1(std::span<const int32_t> predicted, std::span<const int32_t> truth);

// The F-measure of the longest common subsequence of words. For ASCII text it is that of Google's rouge_score without
// stemming. The letters of other scripts make words too, and each Chinese or Japanese character is a word.
double rouge_l(std::string_view predicted, std::string_view reference);
double rouge_l(std::span<const int32_t> predicted, std::span<const int32_t> reference);

}  // namespace redco
