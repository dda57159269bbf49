#include "backends/cpu/cpu_device.h"

#include <cstring>

#include "backends/cpu/host_memory.h"
#include "backends/cpu/reference/kernels.h"

namespace redco {
namespace {

// Work runs in the call that asks for it, which is an order that every stream and event allows.
class HostDevice : public Device {
 public:
  Memory allocate(int64_t bytes) override { return map_memory(bytes); }
  Memory allocate_host(int64_t bytes) override { return map_memory(bytes); }

  void upload(Stream /*stream*/, std::byte* target, const std::byte* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  void download(Stream /*stream*/, std::byte* target, const std::byte* source, int64_t bytes) override {
    std::memcpy(target, source, bytes);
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
    std::visit([&](const auto& op) { reference::run(op, call); }, call.op);
  }
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int /*threads*/) { return std::make_unique<ReferenceDevice>(); }

std::unique_ptr<Device> make_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace redco
