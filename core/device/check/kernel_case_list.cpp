#include "core/device/check/kernel_case_list.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "core/base/hash.h"
#include "core/base/random.h"
#include "core/base/units.h"

namespace redco {
namespace {

void set_strides(Extents& extents, int64_t row_pitch) {
  int64_t stride = 1;
  for (size_t dim = extents.size(); dim-- > 0;) {
    extents[dim].stride = stride;
    stride *= dim + 1 == extents.size() ? std::max(extents[dim].size, row_pitch) : extents[dim].size;
  }
}

TensorView view_of(DType dtype, Extents extents) {
  set_strides(extents, 0);
  return {.dtype = dtype, .extents = std::move(extents)};
}

}  // namespace

Extent KernelCaseList::dim(Symbol name, int64_t odd, int64_t aligned, int64_t large, int64_t origin) const {
  return {.name = name, .size = std::array{odd, aligned, large}.at(static_cast<size_t>(sizing_)), .origin = origin};
}

KernelCaseList& KernelCaseList::add(std::string_view name, const Op& op) {
  const char* sizing = std::array{"odd", "aligned", "large"}.at(static_cast<size_t>(sizing_));
  cases_.push_back({.name = fmt::format("{}/{}/{}/{}", op.name(), name, name_of(dtype_), sizing),
                    .call = {op},
                    .aligned = sizing_ != Sizing::odd});
  key_ = hash_bytes(cases_.back().name, seed_);
  return *this;
}

KernelCaseList& KernelCaseList::in(DType dtype, const Extents& extents) {
  cases_.back().call.inputs.push_back(view_of(dtype, extents));
  cases_.back().inputs.emplace_back();
  return between(-2, 2);
}

KernelCaseList& KernelCaseList::out(DType dtype, const Extents& extents) {
  cases_.back().call.outputs.push_back(view_of(dtype, extents));
  cases_.back().outputs.emplace_back();
  return between(-2, 2);
}

// About half of the coordinates are negative, and so left out.
KernelCaseList& KernelCaseList::in_token_keys(const Extent& batch, const Extent& token) {
  return in(DType::i32, {batch, token, dim("word", 4)}).between(-0x1p31, 0x1p31);
}

KernelCaseList& KernelCaseList::holding(Contents contents) {
  KernelCase& latest = cases_.back();
  (latest.outputs.empty() ? latest.inputs : latest.outputs).back() = std::move(contents);
  return *this;
}

KernelCaseList& KernelCaseList::between(double low, double high) {
  key_ = fold(key_, 0);
  return holding([low, high, key = key_, whole = is_integer(latest_view().dtype)](int64_t index) {
    const double value = low == high ? low : low + (high - low) * static_cast<double>(fold(key, index) >> 11) * 0x1p-53;
    return whole ? std::floor(value) : value;
  });
}

KernelCaseList& KernelCaseList::strided(const std::vector<int64_t>& strides) {
  for (size_t dim = 0; dim < strides.size(); ++dim) latest_view().extents[dim].stride = strides[dim];
  return *this;
}

KernelCaseList& KernelCaseList::padded() {
  Extents& extents = latest_view().extents;
  const int64_t width = extents.back().size;
  set_strides(extents, sizing_ == Sizing::odd ? width + 2 : round_up(width + 1, 8));
  return *this;
}

KernelCaseList& KernelCaseList::accumulating(bool accumulates) {
  latest_view().accumulate = accumulates;
  return *this;
}

KernelCaseList& KernelCaseList::over(int input) {
  cases_.back().overwrites.push_back({static_cast<int>(cases_.back().outputs.size()) - 1, input});
  return *this;
}

TensorView& KernelCaseList::latest_view() {
  KernelCall& call = cases_.back().call;
  return (call.outputs.empty() ? call.inputs : call.outputs).back();
}

}  // namespace redco
