// The batches of a user's own module.
#pragma once

#include <array>

#include "core/data/dense_field.h"
#include "core/data/row.h"
#include "core/tasks/batch.h"

namespace redco {

// The columns that rows of text give.
constexpr std::array<std::string_view, 3> kTextColumns{"input_ids", "attention_mask", "labels"};

// With `part`, it has only that part's rows, as in `collate`.
Batch collate_columns(std::span<const DenseField> columns, std::span<const Row> rows, const BatchPart* part = nullptr);

}  // namespace redco
