#include "core/device/kernel_call.h"

#include <algorithm>

namespace redco {

int64_t TensorView::element_count() const {
  int64_t count = 1;
  for (const Extent& extent : extents) count *= extent.size;
  return count;
}

int64_t TensorView::span_bytes() const {
  if (element_count() == 0) return 0;
  int64_t last = 0;
  for (const Extent& extent : extents) last += (extent.size - 1) * extent.stride;
  return (last + 1) * element_bytes(dtype);
}

Shape TensorView::shape() const {
  Shape shape;
  for (const Extent& extent : extents) shape.push_back({extent.name, extent.size});
  return shape;
}

Signature KernelCall::signature() const {
  Signature signature;
  for (const TensorView& view : inputs) signature.inputs.push_back(view.shape());
  for (const TensorView& view : outputs) signature.outputs.push_back(view.shape());
  return signature;
}

TensorView dense_view(const TensorType& type, int64_t row_pitch) {
  TensorView view{.dtype = type.dtype, .extents = std::vector<Extent>(type.shape.size())};
  int64_t stride = 1;
  for (size_t index = type.shape.size(); index-- > 0;) {
    const Dim& dim = type.shape[index];
    view.extents[index] = {dim.name, dim.size, stride};
    stride *= index + 1 == type.shape.size() ? std::max(dim.size, row_pitch) : dim.size;
  }
  return view;
}

}  // namespace redco
