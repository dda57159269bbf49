// cuBLASLt reads matrices by columns, so it sees each of ours transposed, and is asked for c' = b' a'. Its bias runs
// down a column, which is along one of our rows.
#include "backends/cuda/products.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/device/cuda_product.h"

namespace redco::cuda {
namespace {

constexpr size_t kMostCandidates = 8;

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

Products::Products(Gpu& gpu, KernelChoices& choices, Notify notify)
    : api_(platform().blas().require()),
      gpu_(gpu),
      choices_(choices),
      notify_(std::move(notify)),
      handle_(nullptr, api_.destroy) {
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
      p.accumulate || p.has_residual,
      p.c.pitch,
      batch.c_stride,
      std::min(alignment_of(p.c.data), alignment_of(p.residual)),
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
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    check(api_.set_operation(operation, attribute, &value, sizeof value), "describing a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{p.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  if (p.has_bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias);  // its alignment narrows the choice
  }

  cublasLtMatmulPreference_t preference = nullptr;
  check(api_.create_preference(&preference), "choosing a kernel");
  const Owned<cublasLtMatmulPreference_t, cublasStatus_t> owned(preference, api_.destroy_preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(api_.set_preference(preference, attribute, &value, sizeof value), "choosing a kernel");
  };
  const uint32_t result_alignment =
      std::min({alignment_of(p.c, batch.c_stride), alignment_of(p.bias), alignment_of(p.residual)});
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace_bytes));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b, batch.b_stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a, batch.a_stride));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_alignment);
  const bool deterministic = gpu_.target().deterministic;
  const bool is_plain = workspace_bytes == 0;
  if (is_plain) {
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  } else if (deterministic || p.c.dtype == DType::bf16) {
    // When k is split, the other schemes add the parts in the result's own type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }

  plan.candidates.resize(deterministic || is_plain ? 1 : kMostCandidates);
  int found = 0;
  const cublasStatus_t status =
      api_.suggest(handle_.get(), operation, plan.b.get(), plan.a.get(), plan.c.get(), plan.c.get(), preference,
                   static_cast<int>(plan.candidates.size()), plan.candidates.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing a kernel");
  plan.candidates.resize(status == CUBLAS_STATUS_SUCCESS ? found : 0);
  std::erase_if(plan.candidates, [](const auto& each) { return each.state != CUBLAS_STATUS_SUCCESS; });
  if (plan.candidates.empty()) {
    notify_(fmt::format("cuBLASLt has no kernel for a {} product of {} x {} x {}, so a slow one of ours runs it.",
                        name_of(p.a.dtype), p.m, p.n, p.k));
  }
  return plan;
}

std::string Products::describe(const Key& key, const Plan& plan) const {
  std::string text = fmt::format("{}, sm_{}, cuBLASLt {}, product {}, kernels", gpu_.info().name,
                                 gpu_.info().compute_capability, platform().blas().info.version, fmt::join(key, " "));
  for (const auto& each : plan.candidates) text += fmt::format(" {}/{}", each.workspaceSize, each.wavesCount);
  return text;
}

double Products::time(const Plan& plan, int candidate, const BatchedProduct& batch,
                      std::span<std::byte> workspace) const {
  cudaStream_t stream = gpu_.use(Stream::compute);
  // The first run loads the kernel, and keeps the GPU busy while the host starts the one that is timed.
  cublasStatus_t status = start(plan, candidate, stream, batch, workspace);
  if (status != CUBLAS_STATUS_SUCCESS) return INFINITY;
  const double seconds =
      gpu_.seconds_of(Stream::compute, [&] { status = start(plan, candidate, stream, batch, workspace); });
  return status == CUBLAS_STATUS_SUCCESS ? seconds : INFINITY;
}

// It also runs the chosen kernel, since CUDA loads one at its first launch, which should not be in the middle of a
// step.
void Products::rehearse(Plan& plan, const Key& key, const BatchedProduct& batch, std::span<std::byte> workspace) {
  static constexpr int kOnlyChoice = 0;
  const auto timer = [&](int candidate) { return time(plan, candidate, batch, workspace); };
  const auto candidates = static_cast<int>(plan.candidates.size());
  plan.choice = candidates == 1 ? &kOnlyChoice : &choices_.choose(describe(key, plan), candidates, timer);
  check(start(plan, *plan.choice, gpu_.use(Stream::compute), batch, workspace), "trying a product");
  // The result may be a state that starts as zero, and the operands another product's workspace.
  const Matrix& c = batch.product.c;
  const int64_t span = (batch.count - 1) * batch.c_stride + (c.rows - 1) * c.pitch + c.columns;
  gpu_.clear(Stream::compute, c.data, span * element_bytes(c.dtype));
  gpu_.synchronize();
}

cublasStatus_t Products::start(const Plan& plan, int candidate, cudaStream_t stream, const BatchedProduct& batch,
                               std::span<std::byte> workspace) const {
  const Product& p = batch.product;
  if (p.has_bias) {
    check(api_.set_operation(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, &p.bias, sizeof p.bias),
          "describing a product");
  }
  const float old_weight = p.accumulate || p.has_residual ? 1 : 0;
  const std::byte* old = p.has_residual ? p.residual : p.c.data;
  return api_.multiply(handle_.get(), plan.operation.get(), &batch.scale, p.b.data, plan.b.get(), p.a.data,
                       plan.a.get(), &old_weight, old, plan.c.get(), p.c.data, plan.c.get(),
                       &plan.candidates.at(candidate).algo, workspace.data(), workspace.size(), stream);
}

void Products::multiply(Queue queue, BatchedProduct batch, std::span<std::byte> workspace, ProductWay way) {
  if (way == ProductWay::own) return platform().kernels.multiply(queue, batch);
  if (way == ProductWay::plain_library) {
    workspace = {};
    Product& p = batch.product;
    if (p.has_bias || p.has_residual) {
      // A product of no terms writes just those.
      BatchedProduct addends = batch;
      addends.product.k = 0;
      platform().kernels.multiply(queue, addends);
      p = without_addends(p);
    }
  }
  const Key key = key_of(batch, std::ssize(workspace));
  auto entry = plans_.find(key);
  if (entry == plans_.end()) entry = plans_.emplace(key, make_plan(batch, std::ssize(workspace))).first;
  Plan& plan = entry->second;
  if (plan.candidates.empty()) return platform().kernels.multiply(queue, batch);
  if (!queue.rehearsal) {
    return check(start(plan, plan.choice == nullptr ? 0 : *plan.choice, queue.stream, batch, workspace),
                 "starting a product");
  }
  if (plan.choice == nullptr) rehearse(plan, key, batch, workspace);
}

}  // namespace redco::cuda
