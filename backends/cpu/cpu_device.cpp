#include "backends/cpu/cpu_device.h"

#include <algorithm>

#include "backends/cpu/host_memory.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/thin_product.h"
#include "backends/cpu/library_convolutions.h"
#include "backends/cpu/library_products.h"
#include "backends/cpu/reference/kernels.h"
#include "core/base/error.h"
#include "core/ir/ops/contract.h"

namespace redco {
namespace {

// Work runs in the call that asks for it, which is an order that every stream and event allows.
class HostDevice : public Device {
 public:
  Memory allocate(int64_t bytes) override { return map_memory(bytes); }
  Memory allocate_host(int64_t bytes) override { return map_memory(bytes); }

  void upload(Stream /*stream*/, std::byte* target, const std::byte* source, int64_t bytes) override {
    std::copy_n(source, bytes, target);
  }
  void download(Stream /*stream*/, std::byte* target, const std::byte* source, int64_t bytes) override {
    std::copy_n(source, bytes, target);
  }

  void record(Stream /*stream*/, Event /*event*/) override {}
  void wait(Stream /*stream*/, Event /*event*/) override {}
  void synchronize() override {}

  int64_t peak_bytes() const override { return peak_resident_bytes(); }
};

class ReferenceDevice final : public HostDevice {
 public:
  Target target() const override { return {}; }
  void prepare(const KernelCall& /*call*/) override {}
  void launch(Stream /*stream*/, const KernelCall& call) override {
    KernelOps::visit(call.op, [&](const auto& op) { reference::run(op, call); });
  }
};

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(int threads, ProductsBy products)
      : threads_(threads), products_(products), library_(threads, products == ProductsBy::library) {}

  Target target() const override { return {.backend = Backend::cpu, .threads = threads_}; }

  void prepare(const KernelCall& call) override {
    if (goes_to_library(call)) library_.prepare(call);
    if (convolves_in_library(call)) convolutions_.prepare(call);
  }

  void launch(Stream /*stream*/, const KernelCall& call) override {
    if (goes_to_library(call)) return library_.run(call);
    if (convolves_in_library(call) && convolutions_.run(call)) return;
    if (call.op.is<Contract>() && cpu::is_thin_product(call)) return cpu::run_thin_product(call, threads_);
    KernelOps::visit(call.op, [&](const auto& op) { cpu::run(op, call, threads_); });
  }

 private:
  bool convolves_in_library(const KernelCall& call) const {
    return products_ != ProductsBy::redco && call.op.is<Convolution>();
  }

  bool goes_to_library(const KernelCall& call) const {
    return products_ != ProductsBy::redco && call.op.is<Contract>() && !cpu::is_thin_product(call) &&
           library_.suits(call);
  }

  int threads_;
  ProductsBy products_;
  cpu::LibraryProducts library_;
  cpu::LibraryConvolutions convolutions_{threads_};
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads, ProductsBy products) {
  ensure(threads > 0, "a CPU device with {} threads", threads);
  return std::make_unique<CpuDevice>(threads, products);
}

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace redco
