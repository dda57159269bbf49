// Makes the communication stream of a CPU rank asynchronous.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "core/device/communicator.h"

namespace redco {

// Stands in for a device and a communicator whose calls block. Work on the communication stream runs on a thread of
// its own, which sleeps when it has none. The other streams still run in the calls that ask for them.
class ProgressThread final : public Device, public Communicator {
 public:
  // Both outlive this, and it outlives the memory that it gives out.
  ProgressThread(Device& device, Communicator& communicator);
  ~ProgressThread() override;

  Target target() const override { return device_.target(); }
  Memory allocate(int64_t bytes) override { return guarded(device_.allocate(bytes)); }
  Memory allocate_host(int64_t bytes) override { return guarded(device_.allocate_host(bytes)); }
  void prepare(const KernelCall& call) override { device_.prepare(call); }
  void launch(Stream stream, const KernelCall& call) override;
  void upload(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) override;
  void download(Stream stream, std::byte* target, const std::byte* source, int64_t bytes) override;
  void record(Stream stream, Event event) override;
  void wait(Stream stream, Event event) override;
  void synchronize() override;
  int64_t peak_bytes() const override { return device_.peak_bytes(); }

  GroupId add_group(std::span<const int> members) override { return communicator_.add_group(members); }
  void run(Stream stream, const Collective& collective) override;
  void exchange(Stream stream, std::span<const Message> sends, std::span<const Message> receives) override;

 private:
  Memory guarded(Memory memory);
  void submit(Stream stream, std::function<void()> work);
  void wait_until_done(int64_t count);
  void serve();
  bool has_work_to_start() const { return !queue_.empty() && !is_working_ && !failure_; }
  void run_next(std::unique_lock<std::mutex>& lock);

  Device& device_;
  Communicator& communicator_;
  std::unique_ptr<Device> side_device_;  // of one thread, for the copies around a collective
  std::vector<int64_t> events_;          // for each, how much work had been submitted at its record
  int64_t submitted_ = 0;
  int64_t announced_ = 0;  // of that, how much the thread need not be woken for

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  int64_t done_ = 0;
  std::exception_ptr failure_;  // the caller gets it at its next wait
  bool is_working_ = false;     // either thread, on the communication stream
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace redco
