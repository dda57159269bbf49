// The records that `dataset.name`, `dataset.split` and `dataset.eval_split` choose.
#pragma once

#include "core/data/dataset_types.h"
#include "core/hub/settings.h"

namespace redco {

// `slices` is one of the two keys' values. It fetches no file that lies beyond those.
std::vector<FileRange> ranges_of_split(const DatasetSpec& dataset, const std::string& slices, const HubSettings& hub);

}  // namespace redco
