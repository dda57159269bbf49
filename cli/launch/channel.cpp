#include "cli/launch/channel.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/error.h"

namespace redco {
namespace {

constexpr size_t kMostTextBytes = 32768;

using ReportHeader = std::array<int, 2>;
using WelcomeFiles = std::array<int, 3>;  // output, error, payload

// A message of one byte, with room for the welcome's files.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(WelcomeFiles))> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

// `join` is bind or connect.
Descriptor open_socket(const Path& path, int (*join)(int, const sockaddr*, socklen_t), std::string_view action) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ensure(path.native().size() < sizeof address.sun_path, "{} is too long for a socket", path.string());
  path.native().copy(address.sun_path, path.native().size());
  Descriptor socket(check_call(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), action));
  check_call(join(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), action);
  return socket;
}

}  // namespace

Descriptor listen_at(const Path& path) {
  const std::string action = "listen at " + path.string();
  Descriptor socket = open_socket(path, ::bind, action);
  check_call(::listen(socket.get(), SOMAXCONN), action);
  return socket;
}

Descriptor connect_to(const Path& path) {
  return open_socket(path, ::connect, "reach the launcher at " + path.string());
}

void send_report(int channel, const Report& report) {
  const ReportHeader header{static_cast<int>(report.kind), report.number};
  std::string packet(reinterpret_cast<const char*>(header.data()), sizeof header);
  packet.append(report.text, 0, kMostTextBytes);
  TEMP_FAILURE_RETRY(::send(channel, packet.data(), packet.size(), MSG_NOSIGNAL));
}

std::optional<Report> receive_report(int channel) {
  ReportHeader header{};
  std::string packet(sizeof header + kMostTextBytes, '\0');
  const ssize_t bytes = TEMP_FAILURE_RETRY(::recv(channel, packet.data(), packet.size(), 0));
  if (bytes < static_cast<ssize_t>(sizeof header)) return std::nullopt;
  std::memcpy(header.data(), packet.data(), sizeof header);
  return Report{static_cast<Report::Kind>(header[0]), header[1], packet.substr(sizeof header, bytes - sizeof header)};
}

void send_welcome(int channel, int payload_file) {
  const WelcomeFiles files{STDOUT_FILENO, STDERR_FILENO, payload_file};
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  *header = {.cmsg_len = CMSG_LEN(sizeof files), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), files.data(), sizeof files);
  const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(channel, &envelope.message, MSG_NOSIGNAL));
  // A rank that has died already is noticed like any other.
  if (sent < 0 && errno != EPIPE && errno != ECONNRESET) check_call(-1, "hand a rank the standard streams");
}

std::optional<std::string> receive_welcome(int channel) {
  Envelope envelope;
  if (TEMP_FAILURE_RETRY(::recvmsg(channel, &envelope.message, MSG_CMSG_CLOEXEC)) <= 0) return std::nullopt;
  WelcomeFiles files{};
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (header == nullptr || header->cmsg_len != CMSG_LEN(sizeof files)) {
    fail_run("cannot take the launcher's standard streams; raise the limit on open files");
  }
  std::memcpy(files.data(), CMSG_DATA(header), sizeof files);
  const Descriptor output(files[0]);
  const Descriptor error(files[1]);
  const Descriptor payload(files[2]);
  check_call(::dup2(output.get(), STDOUT_FILENO), "take the launcher's standard output");
  check_call(::dup2(error.get(), STDERR_FILENO), "take the launcher's standard error");
  // Opened anew, since all ranks share the descriptor's position.
  return read_file(fmt::format("/proc/self/fd/{}", payload.get()));
}

}  // namespace redco
