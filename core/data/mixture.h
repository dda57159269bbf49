// Several data sets as one. An epoch is just long enough to show every row of each, so the parts that have less than
// their share repeat. It is a fixed list of rows, which is shuffled like any other.
#pragma once

#include "core/data/dataset.h"

namespace redco {

// Of each part, what `get` gives.
template <typename Parts, typename Get>
auto each_of(const Parts& parts, const Get& get) {
  std::vector<std::decay_t<std::invoke_result_t<Get, typename Parts::value_type>>> values;
  for (const auto& part : parts) values.push_back(std::invoke(get, part));
  return values;
}

// What one part holds out, another must not train. Two that read the same records with the same eval_fraction hold out
// the same ones.
void refuse_training_on_held_out(std::span<const DatasetOptions> parts);

// The rows of each part in an epoch.
std::vector<int64_t> mixed_counts(const DatasetOptions& options, std::span<const DatasetSummary> parts,
                                  const Notify& notify);

// The part that has a row of the epoch, and how many of that part's rows come before it. The parts take even turns.
std::pair<size_t, int64_t> place_in_mixture(std::span<const int64_t> counts, int64_t row);

DatasetSummary mixed_summary(std::span<const DatasetSummary> parts, std::span<const int64_t> counts);

RowSource mixed_rows(std::vector<RowSource> parts, std::vector<int64_t> counts);
RowLength mixed_lengths(std::vector<RowLength> parts, std::vector<int64_t> sizes, std::vector<int64_t> counts);

}  // namespace redco
