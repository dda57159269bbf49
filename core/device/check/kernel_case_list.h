// The notation in which the kernel cases are written.
#pragma once

#include "core/device/check/kernel_cases.h"

namespace redco {

using Extents = std::vector<Extent>;

// Each case is written once, and drawn for each precision and each of these.
enum class Sizing : uint8_t { odd, aligned, large };

class KernelCaseList {
 public:
  KernelCaseList(uint64_t seed, DType dtype, Sizing sizing) : seed_(seed), dtype_(dtype), sizing_(sizing) {}

  DType dtype() const { return dtype_; }

  // A dimension, with its size under each sizing.
  Extent dim(Symbol name, int64_t odd, int64_t aligned, int64_t large, int64_t origin = 0) const;
  static Extent dim(Symbol name, int64_t size) { return {name, size}; }

  // Starts a case. The first one of each op is the quick one.
  KernelCaseList& add(std::string_view name, const Op& op);

  // These give it a dense operand of numbers between -2 and 2, by default of the list's dtype.
  KernelCaseList& in(const Extents& extents) { return in(dtype_, extents); }
  KernelCaseList& in(DType dtype, const Extents& extents);
  KernelCaseList& out(const Extents& extents) { return out(dtype_, extents); }
  KernelCaseList& out(DType dtype, const Extents& extents);

  KernelCaseList& in_random_key() { return in(DType::i32, {dim("half", 2)}).between(-0x1p31, 0x1p31); }

  KernelCaseList& in_token_keys(const Extent& batch, const Extent& token);

  // These change its latest operand.
  KernelCaseList& holding(Contents contents);
  KernelCaseList& between(double low, double high);  // whole numbers below `high`, for i32
  KernelCaseList& equal_to(double value) { return between(value, value); }
  KernelCaseList& strided(const std::vector<int64_t>& strides);
  KernelCaseList& padded();
  KernelCaseList& accumulating(bool accumulates = true);
  KernelCaseList& over(int input);

  std::vector<KernelCase> take() { return std::move(cases_); }

 private:
  TensorView& latest_view();

  uint64_t seed_;
  uint64_t key_ = 0;  // of the latest operand, from the seed and its case's name alone
  DType dtype_;
  Sizing sizing_;
  std::vector<KernelCase> cases_;
};

}  // namespace redco
