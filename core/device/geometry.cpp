#include "core/device/geometry.h"

#include <array>

#include "core/base/error.h"
#include "core/ir/ops/fused/attention.h"
#include "core/ir/ops/fused/cache.h"
#include "core/ir/ops/fused/short_convolution.h"

namespace redco {
namespace {

const Extent* find_extent(const TensorView& view, Symbol name) {
  for (const Extent& extent : view.extents) {
    if (extent.name == name) return &extent;
  }
  return nullptr;
}

size_t shared_dims(const TensorView& a, const TensorView& b) {
  size_t count = 0;
  for (const Extent& extent : a.extents) count += find_extent(b, extent.name) != nullptr ? 1 : 0;
  return count;
}

}  // namespace

Matrix as_matrix(const TensorView& view, size_t row_dims) {
  Matrix matrix{view.data, view.dtype, 1, 1, 0};
  for (size_t dim = 0; dim < view.extents.size(); ++dim) {
    (dim < row_dims ? matrix.rows : matrix.columns) *= view.extents[dim].size;
  }
  matrix.pitch = row_dims == 0 ? matrix.columns : view.extents[row_dims - 1].stride;
  return matrix;
}

Matrix as_matrix(const TensorView& view) { return as_matrix(view, view.extents.empty() ? 0 : view.extents.size() - 1); }

Product product_of(const KernelCall& contract) {
  const TensorView& a = contract.inputs[0];
  const TensorView& b = contract.inputs[1];
  const TensorView& c = contract.outputs[0];
  if (!a.extents.empty() && find_extent(b, a.extents[0].name) != nullptr &&
      find_extent(c, a.extents[0].name) != nullptr) {
    KernelCall one = contract;
    for (TensorView* view : {&one.inputs[0], &one.inputs[1], &one.outputs[0]})
      view->extents.erase(view->extents.begin());
    Product product = product_of(one);
    product.batches *= a.extents[0].size;
    return product;
  }
  const size_t summed_dims = shared_dims(a, b);
  const size_t row_dims = a.extents.size() - summed_dims;
  Product product{};
  product.a_transposed = !a.extents.empty() && find_extent(b, a.extents.back().name) == nullptr;
  product.b_transposed = !b.extents.empty() && find_extent(a, b.extents.front().name) == nullptr;
  product.a = as_matrix(a, product.a_transposed ? summed_dims : row_dims);
  product.b = as_matrix(b, product.b_transposed ? b.extents.size() - summed_dims : summed_dims);
  product.c = as_matrix(c, row_dims);
  product.m = product.c.rows;
  product.n = product.c.columns;
  product.k = product.a_transposed ? product.a.rows : product.a.columns;
  product.has_residual =
      contract.inputs.size() > 2 && contract.inputs.back().extents.size() > c.extents.size() - row_dims;
  product.residual = product.has_residual ? contract.inputs.back().data : nullptr;
  product.has_bias = contract.inputs.size() == (product.has_residual ? 4 : 3);
  product.bias = product.has_bias ? contract.inputs[2].data : nullptr;
  product.accumulate = c.accumulate;
  return product;
}

Product one_of_batch(Product product, int64_t index) {
  for (Matrix* matrix : {&product.a, &product.b, &product.c}) {
    matrix->data += index * matrix->rows * matrix->pitch * element_bytes(matrix->dtype);
  }
  product.batches = 1;
  return product;
}

CopyGeometry copy_geometry(const KernelCall& copy) {
  CopyGeometry geometry{};
  for (const Extent& target : copy.outputs[0].extents) {
    if (target.size == 1) continue;
    const Extent* source = find_extent(copy.inputs[0], target.name);
    const int64_t source_stride = source == nullptr ? 0 : source->stride;
    int dim = geometry.rank - 1;
    if (dim < 0 || geometry.source_strides[dim] != source_stride * target.size ||
        geometry.target_strides[dim] != target.stride * target.size) {
      dim = geometry.rank++;
      ensure(dim < kMaxRank, "a copy of more than {} dimensions", kMaxRank);
      geometry.sizes[dim] = 1;
    }
    geometry.sizes[dim] *= target.size;
    geometry.source_strides[dim] = source_stride;
    geometry.target_strides[dim] = target.stride;
  }
  return geometry.rank > 0 ? geometry : CopyGeometry{1, {1}, {1}, {1}};
}

ReduceGeometry reduce_geometry(const KernelCall& reduce) {
  ReduceGeometry geometry{1, 1, 1, 0, 0};
  for (const Extent& extent : reduce.inputs[0].extents) {
    if (find_extent(reduce.outputs[0], extent.name) == nullptr) {
      geometry.reduced *= extent.size;
      geometry.reduced_stride = extent.stride;
    } else if (geometry.reduced_stride == 0) {
      geometry.outer *= extent.size;
      geometry.outer_stride = extent.stride;
    } else {
      geometry.inner *= extent.size;
    }
  }
  return geometry;
}

GatherGeometry gather_geometry(const TensorView& table, const TensorView& ids, const TensorView& gathered) {
  size_t row_dim = 0;
  while (find_extent(gathered, table.extents.at(row_dim).name) != nullptr) ++row_dim;
  const int64_t tables = as_matrix(table, row_dim).rows;
  const int64_t width = as_matrix(table, row_dim + 1).columns;
  return {.tables = tables,
          .tokens_per_table = gathered.element_count() / tables / width,
          .first_row = table.extents[row_dim].origin,
          .rows_per_table = table.extents[row_dim].size,
          .width = width,
          .id_count = ids.element_count(),
          .ids = ids.as<int32_t>()};
}

RowKeys row_keys(std::span<const Extent> rows, const TensorView& key, uint64_t site) {
  RowKeys keys{.rank = static_cast<int>(rows.size()), .key = key.as<int32_t>(), .site = site};
  ensure(keys.rank <= kMaxRank, "rows of {} dimensions", keys.rank);
  for (int dim = 0; dim < keys.rank; ++dim) {
    keys.sizes[dim] = rows[dim].size;
    keys.origins[dim] = rows[dim].origin;
    const Extent* in_key = find_extent(key, rows[dim].name);
    if (in_key == nullptr) continue;
    keys.key_strides[dim] = in_key->stride;
    keys.words[dim] = 2 + static_cast<int>(in_key - key.extents.data());
  }
  return keys;
}

RowKeys row_keys(const TensorView& drawn, const TensorView& key, uint64_t site) {
  return row_keys(std::span(drawn.extents).first(drawn.extents.size() - 1), key, site);
}

AttentionGeometry attention_geometry(const KernelCall& attention) {
  const auto* backward = attention.op.get_if<AttentionGrad>();
  const Attention& op = backward != nullptr ? backward->attention : attention.op.get<Attention>();
  const std::vector<TensorView>& inputs = attention.inputs;
  const std::vector<TensorView>& outputs = attention.outputs;
  const std::vector<Extent>& q = inputs[0].extents;
  AttentionGeometry geometry{
      .op = op,
      .dtype = inputs[0].dtype,
      .batch = q[0].size,
      .queries = q[1].size,
      .keys = inputs[1].extents[1].size,
      .kv = q[2].size,
      .group = q[3].size,
      .head_dim = q[4].size,
      .q = inputs[0].data,
      .k = inputs[1].data,
      .v = inputs[2].data,
      .bias = op.biased ? inputs[op.bias_position()].data : nullptr,
      .query_segments = op.segmented ? inputs[3].as<int32_t>() : nullptr,
      .key_segments = op.segmented ? inputs[4].as<int32_t>() : nullptr,
  };
  if (op.has_sinks) geometry.sinks = inputs[op.sinks_position()].as<float>();
  geometry.op.mask.query_offset += q[1].origin;
  if (op.dropout > 0)
    geometry.score_keys = row_keys(std::array{q[0], q[2], q[3], q[1]}, inputs[op.input_count() - 1], op.site);
  if (backward == nullptr) {
    geometry.output = outputs[0].data;
    geometry.log_sum_exp = outputs[1].as<float>();
    return geometry;
  }
  geometry.output = inputs[op.input_count()].data;
  geometry.log_sum_exp = inputs[op.input_count() + 1].as<float>();
  geometry.doutput = inputs[op.input_count() + 2].data;
  geometry.dq = outputs[0].data;
  geometry.dk = outputs[1].data;
  geometry.dv = outputs[2].data;
  geometry.dbias = outputs.size() == 4 ? outputs[3].as<float>() : nullptr;
  return geometry;
}

CacheWriteGeometry cache_write_geometry(const KernelCall& writing) {
  const TensorView& cache = writing.outputs[0];
  return {.cache = as_matrix(cache, 1),
          .x = as_matrix(writing.inputs[1], 1),
          .slot_width = as_matrix(cache, 2).columns,
          .first_slot = writing.inputs[2].as<int32_t>()};
}

CachedAttentionGeometry cached_attention_geometry(const KernelCall& cached) {
  const std::vector<TensorView>& inputs = cached.inputs;
  const std::vector<Extent>& q = inputs[0].extents;
  const auto& op = cached.op.get<CachedAttention>();
  return {.op = op,
          .dtype = inputs[0].dtype,
          .batch = q[0].size,
          .queries = q[1].size,
          .slots = inputs[1].extents[1].size,
          .places = inputs[3].extents[2].size,
          .kv = q[2].size,
          .group = q[3].size,
          .head_dim = q[4].size,
          .q = inputs[0].data,
          .keys = inputs[1].data,
          .values = inputs[2].data,
          .bias = op.is_biased(inputs.size()) ? inputs[4].data : nullptr,
          .output = cached.outputs[0].data,
          .seen = inputs[3].as<int32_t>(),
          .sinks = op.has_sinks ? inputs.back().as<float>() : nullptr};
}

ConvolutionGeometry convolution_geometry(const KernelCall& convolution) {
  const auto* forward = convolution.op.get_if<ShortConvolution>();
  const TensorView& weights = forward != nullptr ? convolution.inputs[1] : convolution.outputs[0];
  return {.x = as_matrix(convolution.inputs[0], 2),
          .other = as_matrix(forward != nullptr ? convolution.outputs[0] : convolution.inputs[1], 2),
          .length = convolution.inputs[0].extents[1].size,
          .taps = weights.extents[0].size,
          .positions = convolution.inputs[2].as<int32_t>(),
          .weights = weights.as<float>(),
          .transposed = forward != nullptr && forward->transposed};
}

std::vector<int64_t> element_offsets(const TensorView& view, const Shape& dims) {
  std::vector<int64_t> offsets{0};
  for (const Dim& dim : dims) {
    int64_t stride = 0;
    for (const Extent& extent : view.extents) stride = extent.name == dim.name ? extent.stride : stride;
    std::vector<int64_t> inner;
    inner.reserve(offsets.size() * dim.size);
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < dim.size; ++index) inner.push_back(offset + index * stride);
    }
    offsets = std::move(inner);
  }
  return offsets;
}

bool is_attention(const KernelCall& call) { return call.op.is<Attention>() || call.op.is<AttentionGrad>(); }

}  // namespace redco
