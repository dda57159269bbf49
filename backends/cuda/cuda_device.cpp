#include "backends/cuda/cuda_device.h"

#include <set>

#include "backends/cuda/flash_attention.h"
#include "backends/cuda/fused_plans.h"
#include "backends/cuda/graphs.h"
#include "backends/cuda/tiled_attention.h"
#include "core/device/cuda_product.h"
#include "core/device/cuda_workspace.h"
#include "core/ir/ops/contract.h"
#include "core/ir/ops/sources.h"

namespace redco {
namespace cuda {
namespace {

Notify once_each(const Notify& notify) {
  return [notify, said = std::make_shared<std::set<std::string>>()](const std::string& message) {
    if (notify && said->insert(message).second) notify(message);
  };
}

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<Gpu> gpu, const Notify& notify)
      : gpu_(std::move(gpu)),
        notify_(notify),
        products_(*gpu_, choices_, notify),
        fused_(gpu_->target(), notify),
        graphs_(gpu_, notify) {
    // A build for other GPUs fails here, and not at the first step.
    run({.rehearsal = true}, {Fill{}, {}, {TensorView{}}});
  }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;
  ~CudaDevice() override { gpu_->drain(); }

  Gpu& gpu() const { return *gpu_; }
  KernelChoices& choices() { return choices_; }
  void set_ways(const KernelWays& ways) { ways_ = ways; }

  Target target() const override { return gpu_->target(); }

  Memory allocate(int64_t bytes) override { return gpu_->allocate(bytes); }
  Memory allocate_host(int64_t bytes) override { return gpu_->allocate_host(bytes); }

  void prepare(const KernelCall& call) override { run({gpu_->use(Stream::compute), /*rehearsal=*/true}, call); }
  void launch(Stream stream, const KernelCall& call) override { run({gpu_->use(stream)}, call); }
  Replay capture(Stream stream, const std::function<void()>& launches) override {
    return graphs_.capture(stream, launches);
  }

  void upload(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) override {
    gpu_->copy(stream, target, source, bytes, cudaMemcpyHostToDevice);
  }
  void download(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) override {
    gpu_->copy(stream, target, source, bytes, cudaMemcpyDeviceToHost);
  }

  void record(Stream stream, Event event) override { gpu_->record(stream, event); }
  void wait(Stream stream, Event event) override { gpu_->wait(stream, event); }
  void synchronize() override { gpu_->synchronize(); }

  int64_t peak_bytes() const override { return gpu_->peak_bytes(); }

 private:
  void run(Queue queue, const KernelCall& call) {
    if (call.op.is<Contract>()) {
      multiply(queue, product_of(call), call.workspace);
    } else if (is_attention(call)) {
      attend(queue, call);
    } else if (!call.op.is<Convolution>() || ways_.avoids_cudnn || !fused_.convolve(queue, call)) {
      platform().kernels.run(queue, call);
    }
  }

  void attend(Queue queue, const KernelCall& call) {
    AttentionPath path = cuda_attention_choice(gpu_->target(), call).path;
    if (path != AttentionPath::tiled && !has_aligned_operands(attention_geometry(call))) {
      notify_("attention is tiled, which is slower, since its operands are not aligned.");
      path = AttentionPath::tiled;
    }
    if (is_cudnn(path) && !ways_.avoids_cudnn && fused_.run(queue, call)) return;
    if (path != AttentionPath::tiled && !ways_.avoids_flash) return run_flash_attention(queue, call);
    run_tiled_attention(queue, call, products_, ways_.tile_products);
  }

  void multiply(Queue queue, const Product& product, std::byte* workspace) {
    const std::span room(workspace, cuda_product_workspace_bytes(gpu_->target(), product));
    const auto parts = cut_for_alignment(product);
    const auto stride = [&](const Matrix& matrix) { return product.batches == 1 ? 0 : matrix.rows * matrix.pitch; };
    const BatchedProduct batch{product, product.batches, stride(product.a), stride(product.b), stride(product.c)};
    if (!parts) return products_.multiply(queue, batch, room, ways_.products);
    for (const Product& part : *parts) products_.multiply(queue, {part}, room, ways_.products);
  }

  std::shared_ptr<Gpu> gpu_;
  Notify notify_;
  KernelWays ways_;
  KernelChoices choices_{user_cache_folder() / "redco" / "gpu-products"};
  Products products_;
  FusedPlans fused_;
  Graphs graphs_;
};

CudaDevice& as_cuda_device(Device& device) {
  auto* own = dynamic_cast<CudaDevice*>(&device);
  if (own == nullptr) fail_internal("the device is not from make_cuda_device");
  return *own;
}

}  // namespace

Gpu& gpu_of(Device& device) { return as_cuda_device(device).gpu(); }
KernelChoices& choices_of(Device& device) { return as_cuda_device(device).choices(); }

}  // namespace cuda

std::unique_ptr<Device> make_cuda_device(int host_rank, int host_size, bool deterministic, const Notify& notify) {
  auto gpu = std::make_shared<cuda::Gpu>(cuda::choose_gpu(host_rank, host_size), deterministic);
  return std::make_unique<cuda::CudaDevice>(std::move(gpu), cuda::once_each(notify));
}

void set_kernel_ways(Device& device, const KernelWays& ways) { cuda::as_cuda_device(device).set_ways(ways); }

GpuMemory measure_gpu_memory(Device& device) { return cuda::gpu_of(device).measure_memory(); }

}  // namespace redco
