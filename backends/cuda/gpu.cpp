#include "backends/cuda/gpu.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "core/base/units.h"

namespace redco::cuda {

Gpu::Gpu(ChosenGpu chosen, bool deterministic)
    : runtime_(platform().runtime),
      chosen_(std::move(chosen)),
      target_{
          .backend = Backend::cuda, .compute_capability = info().compute_capability, .deterministic = deterministic} {
  // From CUDA 12 on, this call creates the context.
  const cudaError_t status = runtime_.set_device(chosen_.index);
  if (status == cudaErrorDevicesUnavailable || status == cudaErrorMemoryAllocation) {
    runtime_.take_last_error();
    fail_run("GPU {} ({}) is busy: another process {}. nvidia-smi lists them, and CUDA_VISIBLE_DEVICES chooses others.",
             chosen_.index, info().name,
             status == cudaErrorMemoryAllocation ? "has filled its memory" : "has it to itself");
  }
  check(status, "opening the GPU");

  int lowest = 0;
  int highest = 0;
  check(runtime_.priority_range(&lowest, &highest), "opening the GPU");
  for (int index = 0; index < kStreamCount; ++index) {
    // Other ranks wait for a collective, so its blocks go ahead of a running product's remaining ones.
    const int priority = carries_traffic(static_cast<Stream>(index)) ? highest : lowest;
    cudaStream_t stream = nullptr;
    check(runtime_.create_stream(&stream, cudaStreamNonBlocking, priority), "making a stream");
    streams_.emplace_back(stream, runtime_.destroy_stream);
  }
  memory_.opened_free_bytes = measure_free_bytes();
}

cudaStream_t Gpu::use(Stream stream) const {
  check(runtime_.set_device(chosen_.index), "choosing the GPU");
  return streams_[static_cast<size_t>(stream)].get();
}

Memory Gpu::allocate(int64_t bytes) {
  use(Stream::compute);
  bytes = std::max<int64_t>(bytes, 1);
  void* data = nullptr;
  const cudaError_t status = runtime_.allocate(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    runtime_.take_last_error();
    throw Error(ErrorKind::does_not_fit,
                fmt::format("GPU {} ({}) has {} free of {}, and this job needs {} more. nvidia-smi lists the other "
                            "processes that hold its memory.",
                            chosen_.index, info().name, format_bytes(measure_free_bytes()),
                            format_bytes(info().total_bytes), format_bytes(bytes)));
  }
  check(status, "allocating memory");
  Memory memory(static_cast<std::byte*>(data), [gpu = shared_from_this()](std::byte* owned) {
    gpu->drain();
    gpu->runtime_.free(owned);
  });
  measure_free_bytes();
  clear(Stream::compute, memory.get(), bytes);
  synchronize();  // so that any stream may use it
  return memory;
}

Memory Gpu::allocate_host(int64_t bytes) {
  use(Stream::copy);
  // CUDA promises no alignment for pinned memory.
  size_t padded_bytes = bytes + kBufferAlignment;
  void* block = nullptr;
  const cudaError_t status = runtime_.allocate_host(&block, padded_bytes, cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    runtime_.take_last_error();
    throw Error(ErrorKind::does_not_fit, fmt::format("the host could not pin {} of memory.", format_bytes(bytes)));
  }
  check(status, "pinning host memory");
  void* data = block;
  std::memset(std::align(kBufferAlignment, bytes, data, padded_bytes), 0, bytes);
  return {static_cast<std::byte*>(data), [gpu = shared_from_this(), block](std::byte* /*aligned*/) {
            gpu->drain();
            gpu->runtime_.free_host(block);
          }};
}

void Gpu::copy(Stream stream, std::byte* target, const std::byte* source, int64_t bytes, cudaMemcpyKind kind) const {
  if (bytes > 0) check(runtime_.copy(target, source, bytes, kind, use(stream)), "starting a copy");
}

void Gpu::clear(Stream stream, std::byte* target, int64_t bytes) const {
  check(runtime_.set_bytes(target, 0, bytes, use(stream)), "clearing memory");
}

Owned<cudaEvent_t, cudaError_t> Gpu::make_event(unsigned flags) const {
  cudaEvent_t made = nullptr;
  check(runtime_.create_event(&made, flags), "making an event");
  return {made, runtime_.destroy_event};
}

void Gpu::record(Stream stream, Event event) {
  ensure(event >= 0, "there is no event {}", event);
  cudaStream_t handle = use(stream);
  while (std::ssize(events_) <= event) events_.push_back(make_event(cudaEventDisableTiming));
  check(runtime_.record_event(events_[event].get(), handle), "recording an event");
}

void Gpu::wait(Stream stream, Event event) const {
  // An event that was never recorded has nothing to wait for.
  if (event < 0 || event >= std::ssize(events_)) return;
  check(runtime_.wait_event(use(stream), events_[event].get(), 0), "waiting for an event");
}

bool Gpu::is_idle() const {
  for (int index = 0; index < kStreamCount; ++index) {
    const cudaError_t status = runtime_.query_stream(use(static_cast<Stream>(index)));
    if (status == cudaErrorNotReady) return false;
    check(status, "running earlier work");
  }
  return true;
}

// It polls, since CUDA's own wait cannot be interrupted.
void Gpu::synchronize() const {
  for (PollPause backoff;; backoff.pause()) {
    const bool idle = is_idle();
    // Checked after the streams, since abandoned ones become idle too.
    if (peer_work_ != nullptr) peer_work_->throw_if_failed();
    if (idle) return;
  }
}

double Gpu::seconds_of(Stream stream, const std::function<void()>& work) const {
  cudaStream_t handle = use(stream);
  const auto start = make_event(cudaEventDefault);
  const auto end = make_event(cudaEventDefault);
  check(runtime_.record_event(start.get(), handle), "timing a kernel");
  work();
  check(runtime_.record_event(end.get(), handle), "timing a kernel");
  synchronize();
  float milliseconds = 0;
  check(runtime_.milliseconds_between(&milliseconds, start.get(), end.get()), "timing a kernel");
  return milliseconds / 1e3;
}

void Gpu::drain() noexcept {
  try {
    use(Stream::compute);
    if (std::uncaught_exceptions() > 0 && peer_work_ != nullptr && !is_idle()) peer_work_->abandon();
    synchronize();
    measure_free_bytes();
  } catch (const Error&) {
    // Whoever next uses the GPU or the communicator meets the same failure.
    if (peer_work_ != nullptr) peer_work_->abandon();
  }
}

int64_t Gpu::measure_free_bytes() {
  size_t free = 0;
  size_t total = 0;
  check(runtime_.memory_info(&free, &total), "measuring memory");
  peak_bytes_ = std::max(peak_bytes_, static_cast<int64_t>(total - free));
  return static_cast<int64_t>(free);
}

GpuMemory Gpu::measure_memory() {
  use(Stream::compute);
  memory_.free_bytes = measure_free_bytes();
  return memory_;
}

void Gpu::charge(int64_t GpuMemory::*account, const std::function<void()>& work) {
  const int64_t free_bytes = measure_memory().free_bytes;
  work();
  memory_.*account += free_bytes - measure_free_bytes();
}

int64_t Gpu::peak_bytes() {
  use(Stream::compute);
  measure_free_bytes();
  return peak_bytes_;
}

void PollPause::pause() {
  constexpr int kEagerPauses = 1000;
  if (pauses_ < kEagerPauses) {
    ++pauses_;
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

}  // namespace redco::cuda
