#include "core/device/portable_kernels.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {
namespace {

WordArray words_of(const TensorView& view) { return {view.data, view.dtype}; }

}  // namespace

PointwiseGeometry pointwise_geometry(const Pointwise& op, const KernelCall& call) {
  const TensorView& output = call.outputs[0];
  PointwiseGeometry g{.count = output.element_count(),
                      .target = {words_of(output)},
                      .accumulate = output.accumulate,
                      .step_count = static_cast<int>(op.steps.size())};
  std::ranges::copy(op.steps, g.steps);
  const size_t input_count = call.inputs.size();
  const size_t source_count = input_count + op.coordinates.size();
  for (size_t input = 0; input < input_count; ++input) g.sources[input].words = words_of(call.inputs[input]);

  for (const Extent& extent : output.extents) {
    int64_t strides[Pointwise::kMostSources] = {};
    for (size_t source = 0; source < source_count; ++source) {
      if (source < input_count) {
        for (const Extent& own : call.inputs[source].extents)
          strides[source] += own.name == extent.name ? own.stride : 0;
      } else if (op.coordinates[source - input_count] == extent.name) {
        strides[source] = 1;
        g.sources[source].origin = extent.origin;
      }
    }
    if (extent.size == 1) continue;

    bool merges = g.rank > 0 && g.target.strides[g.rank - 1] == extent.stride * extent.size;
    for (size_t source = 0; merges && source < source_count; ++source) {
      merges = g.sources[source].strides[g.rank - 1] == strides[source] * extent.size;
    }
    if (!merges) {
      ensure(g.rank < kMaxRank, "a pointwise op over more than {} dimensions", kMaxRank);
      g.sizes[g.rank++] = 1;
    }
    g.sizes[g.rank - 1] *= extent.size;
    g.target.strides[g.rank - 1] = extent.stride;
    for (size_t source = 0; source < source_count; ++source) g.sources[source].strides[g.rank - 1] = strides[source];
  }
  if (g.rank == 0) g.sizes[g.rank++] = 1;
  return g;
}

Pointwise copy_of_integers() { return {{{ScalarStep::Code::load, /*on_integers=*/true}}}; }

ScanWork work_items(const Scan& op, const KernelCall& call) {
  const TensorView& x = call.inputs[0];
  const Extent& line = *std::ranges::find(x.extents, op.dim, &Extent::name);
  return {x.element_count() / line.size, line.size, line.stride, words_of(x), words_of(call.outputs[0]), op.reverse};
}

TopKWork work_items(const TopK& /*op*/, const KernelCall& call) {
  const Matrix x = as_matrix(call.inputs[0]);
  const int64_t k = call.outputs[0].extents.back().size;
  return {x.rows, x.columns * k, x.columns, k, words_of(call.inputs[0]), call.outputs[0].as<int32_t>()};
}

RandomWork work_items(const Random& op, const KernelCall& call) {
  const TensorView& y = call.outputs[0];
  const Matrix matrix = as_matrix(y);
  return {.count = matrix.rows * ceil_div(matrix.columns, RandomWork::item_size),
          .columns = matrix.columns,
          .first_column = y.extents.back().origin,
          .keys = row_keys(y, call.inputs[0], op.site),
          .bits = y.as<uint32_t>()};
}

}  // namespace redco
