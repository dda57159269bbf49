// cuBLASLt reads matrices by columns, so it sees each of ours transposed, and is asked for c' = b' a'. Its bias runs
// down a column, which is along one of our rows.
#include "backends/cuda/products.h"

#include <algorithm>

namespace redco::cuda {
namespace {

const BlasApi& loaded_blas() {
  const Library<BlasApi>& library = platform().blas();
  if (!library.info.problem.empty()) fail_run("{}", library.info.problem);
  return library.api;
}

// The largest power of two, up to 16, that divides each row's address. No kernel asks for more.
uint32_t alignment_of(const std::byte* data, int64_t pitch_bytes = 0, int64_t stride_bytes = 0) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) | pitch_bytes | stride_bytes | 16U;
  return static_cast<uint32_t>(bits & -bits);
}

uint32_t alignment_of(const Matrix& matrix, int64_t stride) {
  const int64_t width = element_bytes(matrix.dtype);
  return alignment_of(matrix.data, matrix.pitch * width, stride * width);
}

}  // namespace

Products::Products(bool deterministic, Notify notify)
    : api_(loaded_blas()), deterministic_(deterministic), notify_(std::move(notify)), handle_(nullptr, api_.destroy) {
  cublasLtHandle_t handle = nullptr;
  check(api_.create(&handle), "starting");
  handle_.reset(handle);
}

void Products::check(cublasStatus_t status, const char* doing) const {
  if (status != CUBLAS_STATUS_SUCCESS) fail_run("cuBLASLt failed while {}: {}", doing, api_.status_text(status));
}

Products::Key Products::key_of(const BatchedProduct& batch, int64_t workspace_bytes) {
  const Product& p = batch.product;
  return std::to_array<int64_t>({
      p.m,
      p.n,
      p.k,
      batch.count,
      workspace_bytes,  //
      p.a_transposed,
      p.a.pitch,
      batch.a_stride,
      alignment_of(p.a.data),
      static_cast<int>(p.a.dtype),  //
      p.b_transposed,
      p.b.pitch,
      batch.b_stride,
      alignment_of(p.b.data),  //
      p.accumulate,
      p.c.pitch,
      batch.c_stride,
      alignment_of(p.c.data),
      static_cast<int>(p.c.dtype),  //
      p.has_bias,
      alignment_of(p.bias),  //
  });
}

Products::Layout Products::make_layout(const Matrix& matrix, int64_t count, int64_t stride) const {
  cublasLtMatrixLayout_t made = nullptr;
  const cudaDataType type = matrix.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
  check(api_.create_layout(&made, type, matrix.columns, matrix.rows, matrix.pitch), "describing a matrix");
  Layout layout(made, api_.destroy_layout);
  if (count > 1) {
    const auto batch_count = static_cast<int32_t>(count);
    check(api_.set_layout(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch_count, sizeof batch_count), "batching");
    check(api_.set_layout(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride), "batching");
  }
  return layout;
}

Products::Plan Products::make_plan(const BatchedProduct& batch, int64_t workspace_bytes) const {
  const Product& p = batch.product;
  cublasLtMatmulDesc_t operation = nullptr;
  // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this keeps all the digits of f32 operands.
  check(api_.create_operation(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
  Plan plan{.operation = {operation, api_.destroy_operation},
            .a = make_layout(p.a, batch.count, batch.a_stride),
            .b = make_layout(p.b, batch.count, batch.b_stride),
            .c = make_layout(p.c, batch.count, batch.c_stride)};
  const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(api_.set_operation(operation, attribute, &value, sizeof value), "describing a product");
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  describe(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  if (p.has_bias) {
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);  // its alignment narrows the choice
  }

  cublasLtMatmulPreference_t preference = nullptr;
  check(api_.create_preference(&preference), "choosing a kernel");
  const Owned<cublasLtMatmulPreference_t, cublasStatus_t> owned(preference, api_.destroy_preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(api_.set_preference(preference, attribute, &value, sizeof value), "choosing a kernel");
  };
  const uint32_t result_alignment = std::min(alignment_of(p.c, batch.c_stride), alignment_of(p.bias));
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b, batch.b_stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a, batch.a_stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_alignment);
  if (deterministic_ || p.c.dtype == DType::bf16) {
    // When k is split, the other schemes add the parts in the result's own type, some as the blocks finish.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = api_.suggest(handle_.get(), operation, plan.b.get(), plan.a.get(), plan.c.get(),
                                             plan.c.get(), preference, 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing a kernel");
  if (status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS) {
    plan.algorithm = best.algo;
  } else {
    notify_(fmt::format("cuBLASLt has no kernel for a {} product of {} x {} x {}, so a slow one of ours runs it.",
                        name_of(p.a.dtype), p.m, p.n, p.k));
  }
  return plan;
}

void Products::multiply(Queue queue, const BatchedProduct& batch, std::span<std::byte> workspace) {
  const Key key = key_of(batch, std::ssize(workspace));
  auto entry = plans_.find(key);
  if (entry == plans_.end()) entry = plans_.emplace(key, make_plan(batch, std::ssize(workspace))).first;
  const Plan& plan = entry->second;
  if (!plan.algorithm) return platform().kernels.multiply(queue, batch);
  if (queue.rehearsal) return;

  const Product& p = batch.product;
  if (p.has_bias) {
    check(api_.set_operation(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, &p.bias, sizeof p.bias),
          "describing a product");
  }
  const float old_weight = p.accumulate ? 1 : 0;
  check(api_.multiply(handle_.get(), plan.operation.get(), &batch.scale, p.b.data, plan.b.get(), p.a.data, plan.a.get(),
                      &old_weight, p.c.data, plan.c.get(), p.c.data, plan.c.get(), &*plan.algorithm, workspace.data(),
                      workspace.size(), queue.stream),
        "starting a product");
}

}  // namespace redco::cuda
