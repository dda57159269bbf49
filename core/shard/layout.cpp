#include "core/shard/layout.h"

namespace redco {

AxisSet Layout::split_axes() const {
  AxisSet axes;
  for (const AxisList& list : splits) axes = axes | list.set();
  return axes;
}

Layout Layout::without_splits(AxisSet removed) const {
  Layout layout = *this;
  for (AxisList& list : layout.splits) list = list.without(removed);
  if (ramp_dim >= 0 && layout.splits[ramp_dim].empty()) return {layout.splits, partial, reduction};
  return layout;
}

Layout Layout::reduced(AxisSet completed) const {
  const AxisSet left = partial - completed;
  return {splits, left, left.empty() ? Reduction::sum : reduction, ramp_dim, ramp_length};
}

Range range_at(const Mesh& mesh, int64_t size, const AxisList& axes, const Place& place, int64_t ramp) {
  Range range{0, size};
  for (const Axis axis : axes) {
    const int ways = mesh.axes[axis].size;
    range = ramp > 0 ? piece_of_ramp(range, ways, place.index[axis], ramp) : piece_of(range, ways, place.index[axis]);
  }
  return range;
}

Box box_at(const Mesh& mesh, const Shape& shape, const Layout& layout, const Place& place) {
  Box box(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    box[dim] = range_at(mesh, shape[dim].size, layout.splits[dim], place, layout.ramp_of(dim));
  return box;
}

AxisSet axes_leaving(const Layout& from, const Layout& to) {
  AxisSet axes;
  for (size_t dim = 0; dim < from.splits.size(); ++dim) {
    const bool is_cut_alike = from.ramp_of(dim) == to.ramp_of(dim);
    axes = axes | from.splits[dim].set(is_cut_alike ? from.splits[dim].common_prefix(to.splits[dim]) : 0);
  }
  return axes;
}

std::string to_string(const Mesh& mesh, const Shape& shape, const Layout& layout) {
  std::string text;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    text += (text.empty() ? "" : " ") + std::string(shape[dim].name.text());
    if (!layout.splits[dim].empty())
      text += (layout.ramp_of(dim) > 0 ? "//" : "/") + to_string(mesh, layout.splits[dim]);
  }
  if (layout.partial.empty()) return text;
  const std::string mark = layout.reduction == Reduction::sum ? "+" : "max:";
  return text + (text.empty() ? "" : " ") + mark + to_string(mesh, AxisList(layout.partial));
}

}  // namespace redco
