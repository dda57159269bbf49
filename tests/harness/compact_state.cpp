#include "tests/harness/compact_state.h"

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/ir/ops/arithmetic.h"
#include "core/ir/ops/gather.h"
#include "core/ir/ops/movement.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace {

Value scale_of_each(Value scales, const Dim& last) {
  return gather(scales, scales.shape().back().name, iota(*scales.graph, last) / kStorageBlock);
}

}  // namespace

CompactState compact_state(Graph& graph, StateInfo info, const Shape& shape, StorageType type) {
  if (type != StorageType::int8_blocks) {
    return {state(graph, std::move(info), shape, type == StorageType::f32 ? DType::f32 : DType::bf16)};
  }
  const auto* start = std::get_if<ConstantInit>(&info.start);
  ensure(start != nullptr && start->value == 0 && !shape.empty(), "{} cannot be stored in blocks", info.name);
  Shape blocks = shape;
  blocks.back() = {with_suffix(shape, "_block").back().name, ceil_div(shape.back().size, kStorageBlock)};
  StateInfo scales = info;
  scales.name += "/scales";
  return {state(graph, std::move(info), shape, DType::i8), state(graph, std::move(scales), blocks)};
}

Value load(const CompactState& stored) {
  if (!stored.scales) return cast(stored.elements, DType::f32);
  return stored.elements * scale_of_each(stored.scales, stored.elements.shape().back());
}

void store(const CompactState& stored, Value x) {
  if (!stored.scales) return assign(stored.elements, x);
  constexpr double kLargestCode = 127;
  const Dim last = stored.elements.shape().back();
  const SlidingWindow blocks{
      .position = stored.scales.shape().back(), .tap = {"in_block", kStorageBlock}, .stride = kStorageBlock};
  const Value scales = max_to(window(maximum(x, -x), last.name, blocks), stored.scales.shape()) / kLargestCode;
  // Zero over zero is a NaN, which becomes the integer 0.
  const Expr codes = floor(x / scale_of_each(scales, last) + 0.5);
  assign(stored.elements,
         pointwise(*x.graph, minimum(maximum(codes, -kLargestCode), kLargestCode), stored.elements.type()));
  assign(stored.scales, scales);
}

}  // namespace redco
