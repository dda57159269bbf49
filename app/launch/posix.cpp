#include "app/launch/posix.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/base/error.h"

namespace redco {
namespace {

std::optional<ProcessEntry> find_process(pid_t id) {
  std::ifstream file(fmt::format("/proc/{}/stat", id));
  std::string line;
  if (!std::getline(file, line, '\0') || line.empty()) return std::nullopt;
  // The fields follow the program's name, which may hold anything.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  ProcessEntry entry{.id = id};
  char state = 0;
  pid_t group = 0;
  if (!(fields >> state >> entry.parent >> group >> entry.session)) return std::nullopt;
  entry.has_ended = state == 'Z' || state == 'X';
  return entry;
}

}  // namespace

int check_call(int result, std::string_view action) {
  if (result < 0) fail_run("cannot {}: {}", action, std::generic_category().message(errno));
  return result;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

std::array<Descriptor, 2> make_socket_pair() {
  std::array<int, 2> ends{};
  check_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "start the ranks");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::vector<std::string> own_command(std::span<const std::string> arguments) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

pid_t fork_with_signals_blocked() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t child = ::fork();
  if (child != 0) ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return check_call(child, "start the ranks");
}

void keep_only_files(std::vector<int> descriptors, bool keeps_input) {
  descriptors.insert(descriptors.begin(), keeps_input ? STDIN_FILENO : ::open("/dev/null", O_RDONLY));
  const int count = static_cast<int>(descriptors.size());
  // They are first copied to high numbers, since one may now have the number that another is to get.
  for (int& descriptor : descriptors) descriptor = ::fcntl(descriptor, F_DUPFD, count);
  for (int number = 0; number < count; ++number) ::dup2(descriptors[number], number);
  // close_range came with Linux 5.9, and glibc's name for it later still.
  constexpr int kCloseRange = 436;
  if (::syscall(kCloseRange, count, ~0U, 0) == 0) return;
  for (int number = count, most = ::getdtablesize(); number < most; ++number) ::close(number);
}

void become(const std::vector<std::string>& command, const std::function<void()>& prepare) {
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  prepare();
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  ::execvp(words[0], words.data());
  ::dprintf(STDERR_FILENO, "cannot run %s: %s\n", words[0], std::strerror(errno));
  std::_Exit(127);
}

std::optional<pid_t> parent_of(pid_t process) {
  const std::optional<ProcessEntry> entry = find_process(process);
  return entry ? std::optional(entry->parent) : std::nullopt;
}

std::vector<ProcessEntry> list_processes() {
  std::vector<ProcessEntry> processes;
  std::error_code ignored;
  for (const auto& folder : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t id = std::atoi(folder.path().filename().c_str());
    if (const std::optional<ProcessEntry> entry = id > 0 ? find_process(id) : std::nullopt) processes.push_back(*entry);
  }
  return processes;
}

}  // namespace redco
