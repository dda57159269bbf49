// The life of one rank's NCCL communicators: they are made without blocking, watched for failures, and ended together.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "backends/cuda/gpu.h"

namespace redco::cuda {

class NcclSession final : public PeerWork {
 public:
  NcclSession(const NcclApi& api, Gpu& gpu);
  NcclSession(const NcclSession&) = delete;
  NcclSession& operator=(const NcclSession&) = delete;
  ~NcclSession() override;

  // Returns the new communicator's number, once all `size` members have joined.
  int join(const ncclUniqueId& id, int size, int member);

  // `calls` makes NCCL calls on that communicator, and returns the first that is not accepted. They progress together,
  // and are on their stream when this returns.
  void issue(int number, const std::function<ncclResult_t(ncclComm_t)>& calls);

  void throw_if_failed() override;
  void abandon() noexcept override;

 private:
  using Clock = std::chrono::steady_clock;

  // These need `mutex_`.
  bool look_for_failure();  // and returns whether any communicator is still at work on a call
  void finish_call(ncclResult_t result, Clock::duration patience, const char* doing);
  void fail(const std::string& cause);
  std::string describe(ncclResult_t result) const;

  void watch(const std::stop_token& stop);

  const NcclApi& api_;
  Gpu& gpu_;
  std::mutex mutex_;  // NCCL allows one thread at a time on a communicator
  std::vector<ncclComm_t> communicators_;
  std::string failure_;
  std::jthread watchdog_;
};

// A non-blocking communicator may also answer that a call is under way.
inline bool accepted(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

}  // namespace redco::cuda
