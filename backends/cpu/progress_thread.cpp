#include "backends/cpu/progress_thread.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "backends/cpu/cpu_device.h"

namespace redco {
namespace {

// A waking thread waits out the running one's time slice unless its own is shorter, and the link idles meanwhile.
// This needs no privilege. Linux before 6.12 ignores it.
void ask_for_short_time_slices() {
  if (::sched_getscheduler(0) != SCHED_OTHER) return;
  // The kernel's sched_attr, which glibc before 2.41 does not declare.
  struct {
    uint32_t size = 48;
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = ::getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_nanoseconds = 100'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  } attributes;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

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
  if (carries_traffic(stream)) return submit(stream, [this, stream, call] { side_device_->launch(stream, call); });
  if (std::exchange(announced_, submitted_) < submitted_) changed_.notify_all();
  device_.launch(stream, call);
}

void ProgressThread::upload(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) {
  submit(stream, [=, this] { side_device_->upload(stream, target, source, bytes); });
}

void ProgressThread::download(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) {
  submit(stream, [=, this] { side_device_->download(stream, target, source, bytes); });
}

void ProgressThread::record(Stream stream, Event event) {
  if (event >= std::ssize(events_)) events_.resize(event + 1);
  events_[event] = carries_traffic(stream) ? submitted_ : 0;
}

// Traffic never has to wait: its streams share one queue, and what the others were given has run already.
void ProgressThread::wait(Stream stream, Event event) {
  if (!carries_traffic(stream)) wait_until_done(events_.at(event));
}

void ProgressThread::synchronize() { wait_until_done(submitted_); }

void ProgressThread::run(Stream stream, const Collective& collective) {
  submit(stream, [this, stream, collective] { communicator_.run(stream, collective); });
}

void ProgressThread::exchange(Stream stream, std::span<const Message> sends, std::span<const Message> receives) {
  submit(stream, [this, stream, out = std::vector(sends.begin(), sends.end()),
                  in = std::vector(receives.begin(), receives.end())] { communicator_.exchange(stream, out, in); });
}

// The thread is woken only once there is a kernel for it to run beside.
void ProgressThread::submit(Stream stream, std::function<void()> work) {
  if (!carries_traffic(stream)) return work();
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(work));
  ++submitted_;
}

// Work that has nothing to hide under runs here, which spares it two changes of thread.
void ProgressThread::wait_until_done(int64_t count) {
  std::unique_lock lock(mutex_);
  while (done_ < count && !failure_) has_work_to_start() ? run_next(lock) : changed_.wait(lock);
  if (failure_) std::rethrow_exception(failure_);
  announced_ = done_;
}

void ProgressThread::serve() {
  ask_for_short_time_slices();
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_ending_ || has_work_to_start(); });
    if (is_ending_) return;
    run_next(lock);
    changed_.notify_all();
  }
}

void ProgressThread::run_next(std::unique_lock<std::mutex>& lock) {
  const std::function<void()> work = std::move(queue_.front());
  queue_.pop_front();
  is_working_ = true;
  lock.unlock();
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  is_working_ = false;
  failure_ = failure;
  ++done_;
}

}  // namespace redco
