#include "backends/cpu/progress_thread.h"

#include "backends/cpu/cpu_device.h"

namespace redco {

ProgressThread::ProgressThread(Device& device, Communicator& communicator)
    : device_(device), communicator_(communicator), side_device_(make_cpu_device(1)), thread_([this] { serve(); }) {}

ProgressThread::~ProgressThread() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

// An exception may free the memory while work on it is under way.
Memory ProgressThread::guarded(Memory memory) {
  auto release = [this, release_memory = memory.get_deleter()](std::byte* data) {
    std::unique_lock lock(mutex_);
    submitted_ -= std::ssize(queue_);
    queue_.clear();
    changed_.wait(lock, [&] { return done_ >= submitted_; });
    release_memory(data);
  };
  return {memory.release(), std::move(release)};
}

void ProgressThread::launch(Stream stream, const KernelCall& call) {
  if (stream != Stream::communication) return device_.launch(stream, call);
  submit(stream, [this, stream, call] { side_device_->launch(stream, call); });
}

void ProgressThread::upload(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) {
  submit(stream, [=, this] { side_device_->upload(stream, target, source, bytes); });
}

void ProgressThread::download(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) {
  submit(stream, [=, this] { side_device_->download(stream, target, source, bytes); });
}

void ProgressThread::record(Stream stream, Event event) {
  if (event >= std::ssize(events_)) events_.resize(event + 1);
  events_[event] = stream == Stream::communication ? submitted_ : 0;
}

// The communication stream never has to wait: what the other streams were given has run already.
void ProgressThread::wait(Stream stream, Event event) {
  if (stream != Stream::communication) wait_until_done(events_.at(event));
}

void ProgressThread::synchronize() { wait_until_done(submitted_); }

void ProgressThread::run(Stream stream, const Collective& collective) {
  submit(stream, [this, stream, collective] { communicator_.run(stream, collective); });
}

void ProgressThread::exchange(Stream stream, std::span<const Message> sends, std::span<const Message> receives) {
  submit(stream, [this, stream, out = std::vector(sends.begin(), sends.end()),
                  in = std::vector(receives.begin(), receives.end())] { communicator_.exchange(stream, out, in); });
}

void ProgressThread::submit(Stream stream, std::function<void()> work) {
  if (stream != Stream::communication) return work();
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
  }
  ++submitted_;
  changed_.notify_all();
}

void ProgressThread::wait_until_done(int64_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return done_ >= count || failure_; });
  if (failure_) std::rethrow_exception(failure_);
}

void ProgressThread::serve() {
  for (std::unique_lock lock(mutex_); !failure_;) {
    changed_.wait(lock, [&] { return is_ending_ || !queue_.empty(); });
    if (is_ending_) return;
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace redco
