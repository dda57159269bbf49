#include "tests/launch/process/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/base/error.h"

namespace redco {

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + 4min;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

std::string this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

Process::Process(std::vector<std::string> command) {
  command.insert(command.begin(), "env");
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, folder_.write("output", "").c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, folder_.write("errors", "").c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int result = posix_spawnp(&id_, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  ensure(result == 0, "cannot run env");
}

Process::~Process() {
  if (has_ended_) return;
  // Not SIGKILL, which would leave an mpirun no time to end its ranks.
  ::kill(-id_, SIGTERM);
  ::kill(-id_, SIGCONT);
  ::waitpid(id_, nullptr, 0);
}

std::string Process::output() const { return read_file(folder_.path() / "output"); }
std::string Process::errors() const { return read_file(folder_.path() / "errors"); }

int Process::wait() {
  int status = 0;
  has_ended_ = eventually([&] { return ::waitpid(id_, &status, WNOHANG) == id_; });
  if (!has_ended_) fail_run("the process did not end; its errors: {}", errors());
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace redco
