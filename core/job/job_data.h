// Turns a job's settings into the options that its data is read with.
#pragma once

#include "core/hub/dataset.h"
#include "core/hub/settings.h"
#include "core/job/resolved_job.h"

namespace redco {

// With any that are on the hub fetched.
std::vector<Path> local_paths(std::span<const Path> paths, DataUse use, const HubSettings& hub);

// These name no files.
DatasetOptions reading_options(const JobSpec& spec, const Model& model, const TextConfig& text,
                               const DataRequest& request);

// Adds the job's files, after fetching any that are on the hub.
DatasetOptions with_data_files(DatasetOptions options, const DatasetSpec& dataset, const DataRequest& request,
                               const HubSettings& hub);

}  // namespace redco
