// Joins what the training and held-out files were found to hold, and tells the user what was left out.
#pragma once

#include "core/base/error.h"
#include "core/data/dataset_types.h"

namespace redco {

void add_held_out(const DatasetSummary& held_out, DatasetSummary& summary);

// "12 unknown tokens (<unk>), in 3 of 10 targets; the tokenizer lacks < {".
std::string describe_unknown_tokens(const DatasetSummary& summary);

// It refuses data in which most targets have an unknown token, unless the options allow that.
void report_left_out(const DatasetSummary& summary, const DatasetOptions& options, const Notify& notify);

}  // namespace redco
