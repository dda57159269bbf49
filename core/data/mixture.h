// Several data sets as one. An epoch is just long enough to show every row of each, so the parts that have less than
// their share repeat. It is a fixed list of rows, which is shuffled like any other.
#pragma once

#include "core/data/dataset.h"

namespace redco {

// The rows of each part in an epoch.
std::vector<int64_t> mixed_counts(const DatasetOptions& options, std::span<const DatasetSummary> parts,
                                  const Notify& notify);

// The part that has a row of the epoch, and how many of that part's rows come before it. The parts take even turns.
std::pair<size_t, int64_t> place_in_mixture(std::span<const int64_t> counts, int64_t row);

DatasetSummary mixed_summary(std::span<const DatasetSummary> parts, std::span<const int64_t> counts);

RowSource mixed_rows(std::vector<RowSource> parts, std::vector<int64_t> counts);
RowLength mixed_lengths(std::vector<RowLength> parts, std::vector<int64_t> sizes, std::vector<int64_t> counts);

}  // namespace redco
