#include "backends/processes/transport.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace redco {

bool is_background_thread() {
  thread_local const bool kIsBeside = ::syscall(SYS_gettid) != ::getpid();  // gettid came with glibc 2.30
  return kIsBeside;
}

}  // namespace redco
