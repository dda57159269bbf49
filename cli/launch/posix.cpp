#include "cli/launch/posix.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/base/error.h"

namespace redco {

int check_call(int result, std::string_view action) {
  if (result < 0) fail_run("cannot {}: {}", action, std::generic_category().message(errno));
  return result;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

std::optional<pid_t> parent_of(pid_t process) {
  std::ifstream file(fmt::format("/proc/{}/stat", process));
  std::string line;
  if (!std::getline(file, line, '\0') || line.empty()) return std::nullopt;
  // The fields follow the program's name, which may hold anything.
  char state = 0;
  pid_t parent = 0;
  return std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent ? std::optional(parent) : std::nullopt;
}

}  // namespace redco
