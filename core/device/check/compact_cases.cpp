#include "core/device/check/compact_cases.h"

#include <cmath>

#include "core/ir/ops/fused/dequantize.h"
#include "core/ir/ops/fused/update.h"

namespace redco {
namespace {

using enum DType;

// The shard of a tensor with these dimensions, given the shard of its weight.
Extents shard_like(const Shape& shape, const Extents& weight) {
  Extents extents;
  for (const Dim& dim : shape) {
    const auto same = std::ranges::find(weight, dim.name, &Extent::name);
    extents.push_back(same == weight.end() ? Extent{dim.name, dim.size} : *same);
  }
  return extents;
}

// The shard is the last of the whole.
Shape whole_of(const Extents& shard) {
  Shape shape;
  for (const Extent& extent : shard) shape.push_back({extent.name, extent.origin + extent.size});
  return shape;
}

void add_dequantize(KernelCaseList& list) {
  const Extent hidden = list.dim("hidden", 37, 128, 384);
  const Extent ffn = list.dim("ffn", 29, 32, 301, 32);
  const auto add = [&](const char* name, const Extents& weight, int64_t offset, bool has_byte_scales,
                       bool is_transposed = false) {
    const Shape whole = whole_of(weight);
    const Dequantize op{hidden.name, offset,
                        is_transposed ? std::vector{int64_t{1}, whole[0].size} : dense_strides(whole)};
    const auto [codes, scales, group_scales] = op.shapes_for(whole);
    list.add(name, op).in(i8, shard_like(codes, weight)).between(-128, 128);
    if (has_byte_scales) {
      list.in(i8, shard_like(scales, weight)).between(-128, 128).in(f32, shard_like(group_scales, weight));
    } else {
      list.in(f32, shard_like(scales, weight));
    }
    list.out(weight);
  };
  add("rows", {ffn, hidden}, 16320, /*has_byte_scales=*/true);
  add("columns", {hidden, ffn}, 0, /*has_byte_scales=*/true);
  add("float_scales", {{"expert", 2, 0, 1}, hidden, ffn}, 5, /*has_byte_scales=*/false);
  add("transposed", {hidden, ffn}, 64, /*has_byte_scales=*/true, /*is_transposed=*/true);
}

void add_compact_update(KernelCaseList& list) {
  const Extent hidden = list.dim("hidden", 131, 128, 1100);
  const Extent ffn = list.dim("ffn", 19, 16, 91, 7);
  const auto add = [&](const char* name, const Extents& shard, const Update& update, bool has_byte_moments,
                       double factor = 0.5) {
    const CompactUpdate op{update, hidden.name, has_byte_moments, /*key=*/0x0123456789abcdef,
                           dense_strides(whole_of(shard))};
    list.add(name, op).in(f32, {}).equal_to(0.25).in(i32, {}).equal_to(2).in(f32, {}).equal_to(factor);
    list.in(f32, shard).in(shard);
    if (has_byte_moments) {
      const Extents scales = shard_like(op.scales_shape(whole_of(shard)), shard);
      list.in(i8, shard).between(-127, 128).in(i8, shard).between(-128, 128);
      list.in(f32, scales).between(0.1, 0.5).in(f32, scales).between(0.01, 0.1);
    } else if (update.moment_count() > 0) {
      list.in(f32, shard).between(-0.5, 0.5).in(f32, shard).between(0.01, 0.1);
    }
  };
  const Update adamw{Update::Rule::adamw, 0.9, 0.999, 0.05F, 0.1F};
  add("byte_moments", {ffn, hidden}, adamw, /*has_byte_moments=*/true);
  add("blocks_down_columns", {hidden, ffn}, adamw, /*has_byte_moments=*/true);
  add("skipped", {ffn, hidden}, adamw, /*has_byte_moments=*/true, NAN);
  add("float_moments", {ffn, {hidden.name, hidden.size, 0, 9}}, adamw, /*has_byte_moments=*/false);
  add("sgd", {hidden}, {.rule = Update::Rule::sgd, .weight_decay = 0.1F}, /*has_byte_moments=*/false);
}

}  // namespace

void add_compact_cases(KernelCaseList& list) {
  add_dequantize(list);
  add_compact_update(list);
}

}  // namespace redco
