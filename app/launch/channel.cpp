#include "app/launch/channel.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "core/base/serialize.h"

namespace redco {
namespace {

constexpr size_t kMostTextBytes = 32768;
constexpr size_t kMostPacketBytes = kMostTextBytes + 256;

}  // namespace

void send_report(int channel, const Report& report) {
  const std::string packet = serialize(Report{report.kind, report.number, report.text.substr(0, kMostTextBytes)});
  TEMP_FAILURE_RETRY(::send(channel, packet.data(), packet.size(), MSG_NOSIGNAL));
}

bool receive_reports(int channel, std::vector<Report>& reports) {
  std::string packet(kMostPacketBytes, '\0');
  for (;;) {
    const ssize_t bytes = TEMP_FAILURE_RETRY(::recv(channel, packet.data(), packet.size(), MSG_DONTWAIT));
    if (bytes <= 0) return bytes < 0 && errno == EAGAIN;
    reports.push_back(deserialize<Report>(std::string_view(packet).substr(0, bytes)));
  }
}

std::string describe_end(const std::string& who, int status) {
  // A rank that catches a signal exits as a shell would, and so does mpirun after a rank's death.
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  if (signal <= 0 || signal >= NSIG) return fmt::format("{} exited with code {}", who, WEXITSTATUS(status));
  return fmt::format("{} was killed by signal {} ({}){}", who, signal, ::strsignal(signal),
                     signal == SIGKILL ? "; if memory ran out, set a lower memory_per_device" : "");
}

}  // namespace redco
