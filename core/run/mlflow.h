// Copies a run's metrics.jsonl to an MLflow server, on a thread of its own. The file is the queue, so nothing is lost
// while the server is down, and training never waits for it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/base/error.h"
#include "core/spec/spec.h"

namespace redco {

// Refuses a job that reports to MLflow if the environment names no server.
void check_mlflow_server(const JobSpec& spec);

class MlflowReporter {
 public:
  MlflowReporter(JobSpec spec, Notify notify);
  MlflowReporter(const MlflowReporter&) = delete;
  MlflowReporter& operator=(const MlflowReporter&) = delete;
  // Unless the server has been failing, it gets a few seconds to take the rest.
  ~MlflowReporter();

  // One of MLflow's. Without this, the run has failed.
  void set_outcome(std::string status) { outcome_ = std::move(status); }

 private:
  void report(const std::stop_token& stop);

  JobSpec spec_;
  Notify notify_;
  std::string outcome_ = "FAILED";
  std::atomic<bool> is_failing_ = false;

  std::mutex mutex_;  // for these two
  bool is_ending_ = false;
  bool has_ended_ = false;
  std::condition_variable changed_;
  std::jthread thread_;
};

}  // namespace redco
