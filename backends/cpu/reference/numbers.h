// A tensor as dense doubles, so that a reference kernel need not think of types, strides, overwriting or accumulating.
#pragma once

#include <vector>

#include "core/device/kernel_call.h"

namespace redco::reference {

using Numbers = std::vector<double>;

// Row-major in the order of `dims`, and repeated along those that the view lacks.
Numbers read(const TensorView& view, const Shape& dims);
Numbers read(const TensorView& view);

// An optional input, or `count` times `otherwise`.
Numbers read_or(const KernelCall& call, size_t position, size_t count, double otherwise);

// Adds, if the view accumulates.
void write(const TensorView& view, const Numbers& numbers);

}  // namespace redco::reference
