#include "backends/cpu/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string>

#include "core/base/error.h"
#include "core/base/units.h"

namespace redco {

Memory map_memory(int64_t bytes) {
  constexpr int64_t kHugePageBytes = 2 * kMiB;
  const int64_t used_bytes = round_up(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  const int64_t slack_bytes = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  const int64_t mapped_bytes = used_bytes + slack_bytes;
  void* const mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail_run("cannot allocate {}: {}", format_bytes(bytes), std::strerror(errno));

  auto* start = static_cast<std::byte*>(mapping);
  if (slack_bytes > 0) {
    start += -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
    madvise(start, used_bytes, MADV_HUGEPAGE);  // only advice, so a refusal is no failure
  }
  return {start, [=](std::byte* /*start*/) { munmap(mapping, mapped_bytes); }};
}

int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t peak_kib = 0;
  int64_t file_kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> peak_kib;
    if (word == "RssFile:") status >> file_kib;
  }
  return (peak_kib - file_kib) * kKiB;
}

}  // namespace redco
