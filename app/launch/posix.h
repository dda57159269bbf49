// The few system calls that the launcher's parts share.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace redco {

// Returns `result`, unless it is negative: then it throws "cannot <action>", with errno's text.
int check_call(int result, std::string_view action);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

// Two sockets that are connected to each other, and carry whole packets.
std::array<Descriptor, 2> make_socket_pair();

// This program's own path, and then the arguments.
std::vector<std::string> own_command(std::span<const std::string> arguments);

// As `fork`. The child is born with all signals blocked, so that none of this process's handlers runs in it.
pid_t fork_with_signals_blocked();

// For a child. Makes these its descriptors 1, 2, 3 and so on, by default gives it no input, and closes all others, so
// that it holds no pipe or lock of its parent's.
void keep_only_files(std::vector<int> descriptors, bool keeps_input = false);

// For a child. Gives every signal its default, calls `prepare`, and runs the command in place of this program.
[[noreturn]] void become(const std::vector<std::string>& command, const std::function<void()>& prepare);

// Nothing if the process is gone.
std::optional<pid_t> parent_of(pid_t process);

struct ProcessEntry {
  pid_t id = 0;
  pid_t parent = 0;
  pid_t session = 0;
  bool has_ended = false;  // and is not yet waited for
};

std::vector<ProcessEntry> list_processes();

}  // namespace redco
