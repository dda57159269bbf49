#include "core/train/reward_command.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "core/base/encoding.h"
#include "core/base/shell.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/runtime/runner.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

constexpr int64_t kMostPrintedBytes = 256 * kMiB;

// A file in memory. Unlike a pipe, it never blocks a command that reads or writes in an order of its own.
File memory_file() {
  const int descriptor = ::memfd_create("reward", MFD_CLOEXEC);
  if (descriptor < 0) fail_run("cannot make a file in memory for the reward's command: {}", std::strerror(errno));
  File file(fmt::format("/proc/self/fd/{}", descriptor), File::Mode::update);
  ::close(descriptor);
  return file;
}

std::string last_bytes_of(const File& file, int64_t most) {
  std::string text(std::min(file.size_bytes(), most), '\0');
  file.read_at(file.size_bytes() - std::ssize(text), text.data(), std::ssize(text));
  return text;
}

// It has a process group of its own, so that Ctrl-C lets the step finish, and so that all of it can be ended.
class CommandRun {
 public:
  CommandRun(const RewardSpec& reward, std::string_view input) : reward_(reward) {
    streams_[0].write_at(0, input.data(), std::ssize(input));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int number = 0; number < 3; ++number)
      posix_spawn_file_actions_adddup2(&actions, streams_.at(number).descriptor(), number);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    std::array<std::string, 3> words{
        "sh", "-c", fmt::format("cd {} || exit\n{}", shell_word(reward.folder.string()), reward.command)};
    const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
    const int error = ::posix_spawn(&process_, "/bin/sh", &actions, &attributes, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (error != 0) fail_run("cannot start /bin/sh for the reward's command: {}", std::strerror(error));
  }
  CommandRun(const CommandRun&) = delete;
  CommandRun& operator=(const CommandRun&) = delete;

  // Until it has been waited for, its number is no other group's.
  ~CommandRun() {
    ::kill(-process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
  }

  // What went wrong, or nothing. Time is counted in naps, so none passes while the job is suspended.
  std::string wait() const {
    constexpr std::chrono::duration<double> kNap(0.002);
    siginfo_t end{};
    for (int64_t naps = 0; ::waitid(P_PID, process_, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && end.si_pid == 0;
         ++naps) {
      if (static_cast<double>(naps) * kNap.count() > reward_.timeout_seconds)
        return fmt::format("did not end within its timeout of {}", format_duration(reward_.timeout_seconds));
      if (streams_[1].size_bytes() + streams_[2].size_bytes() > kMostPrintedBytes)
        return "printed more than " + format_bytes(kMostPrintedBytes);
      std::this_thread::sleep_for(kNap);
    }
    if (end.si_code != CLD_EXITED) return fmt::format("was killed by signal {}", end.si_status);
    return end.si_status == 0 ? "" : fmt::format("failed with exit code {}", end.si_status);
  }

  std::string output() const { return last_bytes_of(streams_[1], kMostPrintedBytes); }
  std::string last_words() const { return repair_utf8(trimmed(last_bytes_of(streams_[2], 2 * kKiB))); }

 private:
  const RewardSpec& reward_;
  std::array<File, 3> streams_{memory_file(), memory_file(), memory_file()};
  pid_t process_ = 0;
};

// As JSON and Python print it.
std::optional<double> score_in(const std::string& word) {
  if (word == "null" || word == "None") return NAN;
  if (to_lower(word) == "true" || to_lower(word) == "false") return word.size() == 4 ? 1 : 0;
  return parse_number(word);
}

}  // namespace

std::vector<double> run_reward_command(const RewardSpec& reward, std::span<const std::string> lines,
                                       std::string_view where) {
  const CommandRun run(reward, join(lines, "\n") + "\n");
  const auto refuse = [&](const std::string& problem) {
    const std::string said = run.last_words();
    throw OutsideFailure(fmt::format("{}the reward's command `{}` {}{}{}", where, reward.command, problem,
                                     said.empty() ? "" : ". It said:\n", said));
  };
  if (const std::string problem = run.wait(); !problem.empty()) refuse(problem);
  std::vector<double> scores;
  std::istringstream printed(run.output());
  for (std::string line; std::getline(printed, line);) {
    if (trimmed(line).empty()) continue;
    const std::optional<double> score = score_in(std::string(trimmed(line)));
    if (!score)
      refuse(fmt::format("printed '{:.80}', which is no finite number or null; send any other text to stderr",
                         repair_utf8(line)));
    scores.push_back(score.value_or(0));
  }
  if (scores.size() != lines.size())
    refuse(fmt::format("printed {} for {}; it must print a line for each", counted(std::ssize(scores), "score"),
                       counted(std::ssize(lines), "answer")));
  return scores;
}

}  // namespace redco
