// Traces the tensors that a module uses as indices or masks back to its columns, so that the data can be checked.
#pragma once

#include <span>

#include "core/data/dense_field.h"
#include "core/import/trace.h"

namespace redco::pt2 {

// It follows views and padding. Indices that the graph computes are not checked.
void note_index_uses(const Trace& trace, std::span<DenseField> columns);

}  // namespace redco::pt2
