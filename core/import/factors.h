// Turns axes that go by position into named dimensions.
//
// An axis is a list of dimensions, its factors, so joining axes and permuting them cost nothing, and the batch stays a
// dimension of its own through any view. Cutting a factor takes a Reshape, which keeps it whole. If that factor comes
// from a weight, the cut is noted, and the next lowering declares the weight with the finer dimensions. That is how
// heads reach the matrices that tensor parallelism splits.
#pragma once

#include <map>

#include "core/import/module.h"

namespace redco::pt2 {

struct Factor {
  Symbol name;
  Symbol role;       // the name that it would rather have
  int64_t size = 0;  // it may count rows

  // If it comes from a weight: the axis, and its stride within that.
  int weight = -1;
  int axis = 0;
  int64_t stride = 1;
};

using Factors = std::vector<Factor>;  // outermost first; none for an axis of size 1

// The value has all the factors, in any order.
struct Named {
  Value value;
  std::vector<Factors> axes;
};

struct CutWish {
  int weight, axis;
  int64_t stride;
};

// The sizes of an axis's factors, given the strides at which it is cut.
Sizes sizes_between(const std::set<int64_t>& cuts, int64_t size);

// Whether each of the strides divides this one, or is a multiple of it.
bool suits_cuts(const std::set<int64_t>& cuts, int64_t stride);

class Factoring {
 public:
  using Labelled = std::map<char, Factors>;

  explicit Factoring(int64_t rows) : rows_(rows) {}

  Symbol batch_name{kBatchDim};
  std::vector<CutWish> wishes;

  Dim dim_of(const Factor& factor) const { return {factor.name, size_for_rows(factor.size, rows_)}; }
  Shape shape_of(const std::vector<Factors>& axes) const;

  // Factors for an axis that nothing has yet, with names that `taken` lacks. They are added to it.
  Factors fresh(int64_t size, Symbol role, Shape& taken) const;
  std::vector<Factors> fresh(const Sizes& sizes, Symbol role) const;

  Named cut(Named x, size_t axis, const Sizes& sizes);  // into factors of just these sizes
  Named joined(Named x, size_t axis);                   // into at most one
  Named reshaped(Named x, const Sizes& sizes);
  Named renamed(const Named& x, std::vector<Factors> axes);  // of the same sizes

  // Each operand has a letter for each axis. Those with the same letter get the same factors, unless their size is 1,
  // and all others get other names. The first operand changes least.
  Labelled align(std::vector<Named>& operands, const std::vector<std::string>& letters);

 private:
  void wish(const Factors& axis, const std::set<int64_t>& cuts);
  Symbol free_name(Symbol role, const Shape& taken) const;

  int64_t rows_;
  std::map<std::tuple<ValueId, int, std::string>, Value> renamings_;  // so that products that share an input still do
};

}  // namespace redco::pt2
