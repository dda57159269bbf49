#include "cli/launch/spinning.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace redco {

void limit_openmp_spinning(char** argv) {
  if (std::getenv("GOMP_SPINCOUNT") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  // Tens of microseconds, which is about what it takes to wake a thread.
  if (::setenv("GOMP_SPINCOUNT", "2000", 1) != 0) return;
  // By the file's own path, so that the process keeps its name. If that fails, the run goes on with the default.
  std::error_code error;
  ::execv(std::filesystem::read_symlink("/proc/self/exe", error).c_str(), argv);
}

}  // namespace redco
