// Matrix products on cuBLASLt, with a plan kept for each shape.
#pragma once

#include <array>
#include <map>
#include <span>

#include "backends/cuda/gpu.h"

namespace redco::cuda {

class Products {
 public:
  // For the current GPU.
  Products(bool deterministic, Notify notify);

  void multiply(Queue queue, const BatchedProduct& batch, std::span<std::byte> workspace);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasStatus_t>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasStatus_t> operation;
    Layout a, b, c;
    std::optional<cublasLtMatmulAlgo_t> algorithm;  // none if cuBLASLt has no kernel for it
  };

  // All that a plan depends on.
  using Key = std::array<int64_t, 21>;
  static Key key_of(const BatchedProduct& batch, int64_t workspace_bytes);

  Plan make_plan(const BatchedProduct& batch, int64_t workspace_bytes) const;
  Layout make_layout(const Matrix& matrix, int64_t count, int64_t stride) const;
  void check(cublasStatus_t status, const char* doing) const;

  const BlasApi& api_;
  bool deterministic_;
  Notify notify_;
  Owned<cublasLtHandle_t, cublasStatus_t> handle_;
  std::map<Key, Plan> plans_;
};

}  // namespace redco::cuda
