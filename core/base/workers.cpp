#include "core/base/workers.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

namespace redco {

void for_each_in_parallel(int count, const std::function<void(int index)>& work) {
  constexpr int kMostThreads = 16;
  std::atomic<int> next = 0;
  std::vector<std::exception_ptr> failures(count);
  // Within work that is shared out already, more threads would only take more memory.
  thread_local bool is_sharing = false;
  cpu_set_t allowed;
  const int cores =
      count > 1 && !is_sharing && sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  const auto take_work = [&] {
    const bool was_sharing = std::exchange(is_sharing, is_sharing || cores > 1);
    for (int index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
    is_sharing = was_sharing;
  };
  {
    std::vector<std::jthread> helpers;
    for (int thread = 1; thread < std::min({count, cores, kMostThreads}); ++thread) helpers.emplace_back(take_work);
    take_work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace redco
