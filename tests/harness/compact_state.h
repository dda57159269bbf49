// States in fewer bits, written in primitives. They put integers, bf16 and `assign` into the random graphs.
#pragma once

#include "core/ir/graph.h"

namespace redco {

enum class StorageType : uint8_t {
  f32,
  bf16,
  // A byte for each element, and a scale for each block of kStorageBlock along the last dimension. Blocks follow global
  // coordinates, so no plan changes them. Such a state starts at zero.
  int8_blocks,
};

constexpr int64_t kStorageBlock = 64;

struct CompactState {
  Value elements;
  Value scales;  // a state of its own, if it has blocks
};

CompactState compact_state(Graph& graph, StateInfo info, const Shape& shape, StorageType type);

// As f32.
Value load(const CompactState& stored);

// Rounds to the nearest that can be stored, which the next step loads.
void store(const CompactState& stored, Value x);

}  // namespace redco
