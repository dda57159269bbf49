// How one value is spread over the mesh.
#pragma once

#include "core/base/box.h"
#include "core/ir/op_rules.h"
#include "core/shard/mesh.h"

namespace redco {

// The value is repeated along the axes that stand nowhere in it.
struct Layout {
  std::vector<AxisList> splits;  // for each dimension: cut by the first axis, then each piece by the next
  AxisSet partial;               // the value is the reduction of what is held along these
  Reduction reduction = Reduction::sum;
  // One split dimension may be cut into pieces of equal work, and not of equal size; see Ramp.
  int ramp_dim = -1;
  int64_t ramp_length = 0;

  int64_t ramp_of(size_t dim) const { return static_cast<int>(dim) == ramp_dim ? ramp_length : 0; }
  AxisSet split_axes() const;
  Layout without_splits(AxisSet removed) const;
  Layout reduced(AxisSet completed) const;

  bool operator==(const Layout&) const = default;
};

Range range_at(const Mesh& mesh, int64_t size, const AxisList& axes, const Place& place, int64_t ramp = 0);
Box box_at(const Mesh& mesh, const Shape& shape, const Layout& layout, const Place& place);

// The axes along which pieces must travel between two layouts: those of `from` past what the two have in common.
AxisSet axes_leaving(const Layout& from, const Layout& to);

// "batch/m,d seq hidden +t", where + marks a partial sum. Pieces of equal work are marked // instead of /.
std::string to_string(const Mesh& mesh, const Shape& shape, const Layout& layout);

}  // namespace redco
