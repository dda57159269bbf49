// Gathers a job's mistakes, so that one error can list them all.
#pragma once

#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"

namespace redco {

class Mistakes {
 public:
  // Runs `check`, and keeps its error about bad input.
  template <typename Check>
  void note(const Check& check) {
    try {
      check();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      add_once(error.what(), messages_, kMostListed);
    }
  }

  size_t count() const { return messages_.size(); }

  void refuse_any() const {
    if (count() == 1) fail_input("{}", messages_[0]);
    if (count() > 1)
      fail_input("the job has {}{} mistakes:\n  {}", count(), count() < kMostListed ? "" : " or more",
                 join(messages_, "\n  "));
  }

 private:
  static constexpr size_t kMostListed = 100;

  std::vector<std::string> messages_;
};

}  // namespace redco
