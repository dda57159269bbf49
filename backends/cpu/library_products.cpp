#include "backends/cpu/library_products.h"

#include <malloc.h>
#include <omp.h>

#include <array>
#include <cstring>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "backends/cpu/parallel.h"
#include "backends/cpu/thread_limit.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/device/cpu_workspace.h"

namespace redco::cpu {
namespace {

// Where its newer kernels do not apply (without AVX-512, or on padded rows), oneDNN falls back on its GEMM, which takes
// no scratch memory for packing. On every call, each thread allocates up to 1.5 KiB for each column of c.
constexpr int64_t kMostGemmColumns = 4096;

// Left alone, malloc soon serves those buffers from its heap, where their alignment strands several of them.
void return_large_blocks_when_freed() {
  mallopt(M_MMAP_THRESHOLD, 2 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
}

bool has_instructions(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

dnnl::memory::desc describe(DType dtype, int64_t rows, int64_t columns, int64_t pitch, bool transposed = false) {
  const auto type = dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  return {{rows, columns}, type, transposed ? dnnl::memory::dims{1, pitch} : dnnl::memory::dims{pitch, 1}};
}

dnnl::matmul::primitive_desc describe(const Product& p, const dnnl::engine& engine) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (p.accumulate) {
    dnnl::post_ops sum;
    sum.append_sum();
    attributes.set_post_ops(sum);
  }
  const dnnl::memory::desc a = describe(p.a.dtype, p.m, p.k, p.a.pitch, p.a_transposed);
  const dnnl::memory::desc b = describe(p.b.dtype, p.k, p.n, p.b.pitch, p.b_transposed);
  const dnnl::memory::desc c = describe(p.c.dtype, p.m, p.n, p.c.pitch);
  const dnnl::memory::desc bias = p.has_bias ? describe(p.a.dtype, 1, p.n, p.n) : dnnl::memory::desc();
#if DNNL_VERSION_MAJOR < 3
  return {dnnl::matmul::desc(a, b, bias, c), attributes, engine};
#else
  return {engine, a, b, bias, c, attributes};
#endif
}

// oneDNN's fast kernels add only to what c already holds.
void begin_with_residual(const Product& product, int threads) {
  if (product.residual == product.c.data) return;
  const int64_t row_bytes = product.n * element_bytes(product.c.dtype);
  parallel_rows(threads, product.m, product.n, [&](int64_t row) {
    std::memcpy(product.c.data + row * row_bytes, product.residual + row * row_bytes, row_bytes);
  });
}

// Two products that together give c, cut across its longer side unless it is too wide for the GEMM.
std::array<Product, 2> halves_of(const Product& whole) {
  const auto skip = [](Matrix& matrix, int64_t count, bool rows) {
    matrix.data += count * (rows ? matrix.pitch : 1) * element_bytes(matrix.dtype);
  };
  Product first = whole;
  Product second = whole;
  if (whole.m > whole.n && whole.n <= kMostGemmColumns) {
    first.m = round_up(whole.m / 2, 64);
    second.m -= first.m;
    skip(second.a, first.m, !whole.a_transposed);
    skip(second.c, first.m, true);
  } else {
    first.n = round_up(whole.n / 2, 64);
    second.n -= first.n;
    skip(second.b, first.n, whole.b_transposed);
    skip(second.c, first.n, false);
    if (whole.has_bias) second.bias += first.n * element_bytes(whole.a.dtype);
  }
  return {first, second};
}

}  // namespace

class LibraryProducts::Primitives {
 public:
  struct Primitive {
    dnnl::matmul matmul;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  Primitives() {
    // This cache is enough, and ends with the device.
    dnnl::set_primitive_cache_capacity(0);
    return_large_blocks_when_freed();
  }

  // Calls visit(primitive, part) for parts of the product whose scratch memory is within the limit. That of a bf16
  // product with padded rows is as large as all its sums.
  template <typename Visit>
  void for_parts(const Product& product, int64_t scratch_limit_bytes, Visit visit) {
    constexpr int64_t kShortestCutSide = 128;
    if (Primitive* primitive = find(product, scratch_limit_bytes)) return visit(*primitive, product);
    if (std::max(product.m, product.n) < kShortestCutSide) {
      fail_run("oneDNN wants more than {} for a product of {} x {} x {}", format_bytes(scratch_limit_bytes), product.m,
               product.n, product.k);
    }
    for (const Product& half : halves_of(product)) for_parts(half, scratch_limit_bytes, visit);
  }

  void execute(Primitive& primitive, const Product& product, std::byte* workspace) {
    const std::pair<int, const std::byte*> addresses[] = {{DNNL_ARG_SRC, product.a.data},
                                                          {DNNL_ARG_WEIGHTS, product.b.data},
                                                          {DNNL_ARG_BIAS, product.bias},
                                                          {DNNL_ARG_DST, product.c.data},
                                                          {DNNL_ARG_SCRATCHPAD, workspace}};
    for (const auto& [argument, address] : addresses) {
      if (address != nullptr) primitive.arguments.at(argument).set_data_handle(const_cast<std::byte*>(address));
    }
    primitive.matmul.execute(stream_, primitive.arguments);
    stream_.wait();
  }

 private:
  Primitive* find(const Product& p, int64_t scratch_limit_bytes) {
    const Key key{p.m,
                  p.n,
                  p.k,
                  p.a.pitch,
                  p.b.pitch,
                  p.c.pitch,
                  p.a_transposed,
                  p.b_transposed,
                  p.has_bias,
                  p.accumulate,
                  p.a.dtype == DType::bf16,
                  p.c.dtype == DType::bf16};
    auto found = cache_.find(key);
    if (found == cache_.end()) found = cache_.emplace(key, make(p, scratch_limit_bytes)).first;
    return found->second.get();
  }

  std::unique_ptr<Primitive> make(const Product& product, int64_t scratch_limit_bytes) const {
    const dnnl::matmul::primitive_desc description = describe(product, engine_);
    if (static_cast<int64_t>(description.scratchpad_desc().get_size()) > scratch_limit_bytes) return nullptr;
    const bool is_gemm = std::string_view(description.impl_info_str()).find("gemm:") != std::string_view::npos;
    if (is_gemm && product.n > kMostGemmColumns) return nullptr;
    auto primitive = std::make_unique<Primitive>(Primitive{dnnl::matmul(description)});
    for (const int argument : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      if (argument == DNNL_ARG_BIAS && !product.has_bias) continue;
      const dnnl::memory::desc layout = description.query_md(dnnl::query::exec_arg_md, argument);
      primitive->arguments.emplace(argument, dnnl::memory(layout, engine_, DNNL_MEMORY_NONE));
    }
    return primitive;
  }

  using Key = std::array<int64_t, 12>;

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, std::unique_ptr<Primitive>> cache_;  // null for a product that must be cut
};

LibraryProducts::LibraryProducts(int threads, bool is_preferred) : threads_(threads), is_preferred_(is_preferred) {}

LibraryProducts::~LibraryProducts() = default;

bool LibraryProducts::suits(const KernelCall& contract) const {
  const Product product = product_of(contract);
  if (library_scratch_bytes(product, threads_) == 0) return false;
  // Our own kernel is the faster on AVX2, and twice as fast as oneDNN's emulation of bf16.
  if (product.a.dtype == DType::bf16) return has_instructions(dnnl::cpu_isa::avx512_core_bf16);
  return is_preferred_ || has_instructions(dnnl::cpu_isa::avx512_core);
}

void LibraryProducts::prepare(const KernelCall& contract) { visit(contract, false); }

void LibraryProducts::run(const KernelCall& contract) {
  run_on_team(threads_, [&] { visit(contract, true); });
}

void LibraryProducts::visit(const KernelCall& contract, bool execute) {
  const ThreadLimit limit(threads_);
  Product product = product_of(contract);
  if (product.has_residual) {
    if (execute) begin_with_residual(product, threads_);
    product.accumulate = true;
  }
  try {
    if (primitives_ == nullptr) primitives_ = std::make_unique<Primitives>();
    for (int64_t index = 0; index < (execute ? product.batches : 1); ++index) {
      primitives_->for_parts(one_of_batch(product, index), library_scratch_bytes(product, threads_),
                             [&](auto& primitive, const Product& part) {
                               if (execute) primitives_->execute(primitive, part, contract.workspace);
                             });
    }
  } catch (const dnnl::error& error) {
    fail_run("oneDNN failed on a product of {} x {} x {}: {}", product.m, product.n, product.k, error.what());
  }
}

}  // namespace redco::cpu
