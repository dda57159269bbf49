// Bounds the threads of the calls into oneDNN that are made while it lives.
#pragma once

#include <omp.h>

namespace redco::cpu {

// oneDNN uses as many threads as OpenMP's setting for the calling thread says.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : saved_(omp_get_max_threads()) { omp_set_num_threads(threads); }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() { omp_set_num_threads(saved_); }

 private:
  int saved_;
};

}  // namespace redco::cpu
