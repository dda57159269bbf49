// One pass from data files to rows, in memory that does not grow with the data.
#pragma once

#include "core/data/files.h"
#include "core/data/rows.h"

namespace redco {

// With `sample_bytes`, larger data is read only in part, from the starts of files spread over the list, and the
// summary is an estimate.
DatasetSummary scan_dataset(const DatasetOptions& options, std::span<const DataFile> files, const EmitRow& emit,
                            std::optional<int64_t> sample_bytes = std::nullopt);

}  // namespace redco
