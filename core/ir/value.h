// The handle through which models and gradients are written.
#pragma once

#include "core/ir/shape.h"

namespace redco {

struct Graph;

using ValueId = int32_t;
using NodeId = int32_t;

// A tensor in a graph that is being built. A default one stands for an operand that is left out.
struct Value {
  Graph* graph = nullptr;
  ValueId id = -1;

  explicit operator bool() const { return graph != nullptr; }

  // Copies, since building the graph moves its tables.
  TensorType type() const;
  Shape shape() const;
  DType dtype() const;
};

}  // namespace redco
