// Runs a command beside a test, and watches what it prints and how it ends.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/support/scratch.h"

namespace redco {

// Waits for the condition, and says whether it came true. A virtual machine may take minutes to touch a few GiB.
bool eventually(const std::function<bool()>& condition);

// The test program's own path.
std::string this_program();

// Leads a process group of its own, which is ended with the test.
class Process {
 public:
  // As for `env`: settings such as NAME=value may come before the program.
  explicit Process(std::vector<std::string> command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }

  // So far.
  std::string output() const;
  std::string errors() const;

  // The exit code, or minus the signal that killed it.
  int wait();

 private:
  ScratchFolder folder_;
  pid_t id_ = 0;
  bool has_ended_ = false;
};

}  // namespace redco
