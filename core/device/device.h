// The interface to one rank's processor: memory, streams, events and kernels.
#pragma once

#include <functional>
#include <memory>

#include "core/device/kernel_call.h"
#include "core/device/target.h"

namespace redco {

// Work on one stream runs in order. Only events order the work of two.
// `between_hosts` is for a GPU's traffic that leaves its host, which would hold up the faster traffic within it.
// `copy_back` takes what is offloaded to the host, while `copy` brings more.
enum class Stream : uint8_t { compute, communication, copy, between_hosts, copy_back };
constexpr int kStreamCount = 5;

constexpr bool carries_traffic(Stream stream) {
  return stream == Stream::communication || stream == Stream::between_hosts;
}

// A small number. Waiting for it waits for its latest `record`.
using Event = int;

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Starts some launches again, with the arguments that they had.
using Replay = std::function<void()>;

// A call that takes a stream may return before its work has run.
class Device {
 public:
  virtual ~Device() = default;

  virtual Target target() const = 0;

  // Both are zeroed, and aligned to kBufferAlignment. The host cannot touch the first kind.
  virtual Memory allocate(int64_t bytes) = 0;
  virtual Memory allocate_host(int64_t bytes) = 0;

  // Does a kernel's planning and allocating ahead of its first launch. Only its origins change afterwards. It may
  // try the kernel out, which spoils the workspace and zeroes the outputs.
  virtual void prepare(const KernelCall& call) = 0;
  virtual void launch(Stream stream, const KernelCall& call) = 0;

  // Starts `launches`, which calls only `launch`, on that stream, and has been run before. A device that can start them
  // all in one call returns that call. `launches` may be kept for as long, and called again after it has thrown.
  virtual Replay capture(Stream /*stream*/, const std::function<void()>& launches) {
    launches();
    return {};
  }

  // The host's side comes from `allocate_host`, and is left alone until the copy has run.
  virtual void upload(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) = 0;
  virtual void download(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) = 0;

  virtual void record(Stream stream, Event event) = 0;
  virtual void wait(Stream stream, Event event) = 0;

  // Blocks until every stream is idle.
  virtual void synchronize() = 0;

  // The most of the device's memory that this rank has held, as measured: its libraries' too.
  virtual int64_t peak_bytes() const = 0;
};

}  // namespace redco
